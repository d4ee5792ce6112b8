"""Records of arrays go from one compiled function to another by reference.

Numba spreads a tuple over as many arguments as its arrays have fields, which for the engine's
records makes compiling several times slower. In a callee, a record has its fields but no items.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_getattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_cast, models, register_model


class _Reference(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(name=f"&{record.name}")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return f"{self.record.instance_class.__name__}{self._code}", ()

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if other == self.record else None


def _is_record(kind: Any) -> bool:
    return isinstance(kind, types.BaseNamedTuple) and any(
        isinstance(each, types.Array) or _is_record(each) for each in kind
    )


def as_passed(kind: Any) -> Any:
    """The type that a callee sees. Numba would compile it anew for each constant it is given."""
    if _is_record(kind):
        return _Reference(kind)
    if isinstance(kind, types.BaseTuple):
        parts = [as_passed(each) for each in kind]
        return types.BaseTuple.from_types(parts, getattr(kind, "instance_class", None))
    return types.unliteral(kind)


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        record = kind.record
        return as_passed(record[record.fields.index(name)]) if name in record.fields else None


@lower_cast(types.BaseNamedTuple, _Reference)
def _refer_to(context: Any, builder: Any, _: Any, __: Any, record: Any) -> Any:
    slot = cgutils.alloca_once(builder, record.type)
    builder.store(record, slot)
    # Its fields are read as constants, so no read may move above this point.
    return builder.asm(ir.FunctionType(slot.type, [slot.type]), "", "=r,0,~{memory}", [slot], True)


@intrinsic
def refer(typing: Any, record: Any) -> Any:
    """A reference to a kernel's argument, to make once if a loop hands that on."""
    reference = _Reference(record)
    return reference(reference), lambda _, __, ___, args: args[0]


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    position = kind.record.fields.index(name)
    address = cgutils.gep_inbounds(builder, pointer, 0, position)
    if _is_record(kind.record[position]):
        return address
    value = builder.load(address)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return impl_ret_borrowed(context, builder, kind.record[position], value)
