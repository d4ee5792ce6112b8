"""The starts of the chain among which a fit chooses when `initial` is left out."""

from typing import Any

from bayeshsmm.models.model import Model, holding, structure_of


def other_starts(model: Model) -> list[Any]:
    """The model under each start with a free first state that its `first` leaves open."""
    first, structure = model._arguments.get("first"), structure_of(model)
    firsts: list[dict[str, str]] = [{}]
    if not structure.markov and first is None:
        firsts = [{"first": "complete"}, {"first": "under_way"}]
    return [model._resolved({"initial": "free", **each}, None) for each in firsts]


def chooses_start(model: Model) -> bool:
    """Whether `initial` was left out, for a fit to decide."""
    return model._arguments["initial"] is None and "initial" not in model._params


def with_its_start(model: Model) -> Any:
    """The same model, with the start under which it scores no longer left open."""
    if not chooses_start(model):
        return model
    unused = model.initial == "stationary" and "first" in model._arguments
    changes = {"initial": model.initial} | ({"first": None} if unused else {})
    settled = holding(model, model._params)
    settled.__dict__["_arguments"] = model._arguments | changes
    return settled
