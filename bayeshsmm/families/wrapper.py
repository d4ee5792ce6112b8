"""Families that are built on another."""

import inspect
from types import MappingProxyType
from typing import Any

from bayeshsmm.families.family import Family


class Wrapper(Family):
    """Its first argument is a `family`, whose parameters, values and options it has as well.

    Subclass it together with `Emission` or `Sojourn`, and declare only the new parameters.
    """

    family: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        first = inspect.Parameter("family", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        cls.__signature__ = inspect.Signature([first, *cls._signature.parameters.values()])  # type: ignore[attr-defined]

    def __init__(self, family: Family, *args: Any, **kwargs: Any) -> None:
        theirs = {k: kwargs.pop(k) for k in list(kwargs) if k not in self._signature.parameters}
        self.__dict__["family"] = family = family.replace(**theirs)
        super().__init__(*args, **kwargs)
        for name in family.parameters.keys() & self.parameters.keys():
            raise ValueError(f"{type(self).__name__} and {family!r} both have a {name}.")
        for name in ("parameters", "given", "labelled"):
            self.__dict__[name] = MappingProxyType({**getattr(family, name), **getattr(self, name)})

    def __getattr__(self, name: str) -> Any:
        own = name in self._signature.parameters or name.startswith("_")
        return super().__getattr__(name) if own else getattr(self.family, name)

    def arguments(self) -> dict[str, Any]:
        own = {k: v for k, v in super().arguments().items() if k in self._signature.parameters}
        return {"family": self.family, **own}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return self.family.coords()
