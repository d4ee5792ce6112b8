"""The reference cases, as models and data. See reference/README.md for their format."""

import json
from functools import cache
from pathlib import Path

import numpy as np

import bayeshsmm as bh

FOLDER = Path(__file__).parent / "reference"


@cache
def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def having(key):
    """The names of the cases that expect this key."""
    names = sorted(path.stem for path in FOLDER.glob("*.json"))
    return [name for name in names if key in load(name)["expected"]]


def build(kind, described, **more):
    arguments = dict(described)
    for role in ("sojourn", "emission"):
        if role in arguments:
            family = dict(arguments[role])
            make = getattr(getattr(bh, role), family.pop("family"))
            arguments[role] = make(**family.pop("params"), **family)
    return getattr(bh, kind)(**arguments, **more)


def model_of(case, **more):
    return build(case["kind"], case["model"], **more)


def data_of(case):
    return [np.array(sequence, dtype=float) for sequence in case["data"]]
