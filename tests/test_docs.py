"""The Python blocks of each page run in order, as do the examples in docstrings."""

import doctest
import importlib
import inspect
import re
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayeshsmm as bh

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("bayeshsmm/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning", "ignore:Estimated shape parameter")
def test_page(page, monkeypatch):
    short = {"draws": 200, "tune": 60, "chains": 2, "target_accept": 0.8}
    monkeypatch.setattr(bh, "fit_posterior", partial(bh.fit_posterior, **short))
    names = {"__name__": "page"}
    for number, block in enumerate(blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)
        plt.close("all")


@pytest.mark.parametrize("module", MODULES)
def test_docstrings(module):
    results = doctest.testmod(
        importlib.import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE
    )
    assert results.attempted > 0
    assert results.failed == 0


def public_names():
    found = {name: getattr(bh, name) for name in bh.__all__}
    for module in ("emission", "sojourn"):
        families = getattr(bh, module)
        found |= {f"{module}.{name}": getattr(families, name) for name in families.__all__}
    del found["emission.Emission"], found["sojourn.Sojourn"]  # docs/families.md has their example
    return {k: v for k, v in found.items() if callable(v)} | {"datasets.load": bh.datasets.load}


PUBLIC = public_names()
METHODS = {
    f"{owner.__name__}.{name}": method
    for owner in (bh.HSMM, bh.HMM, bh.SemiMarkovChain, bh.MarkovChain, bh.MLEFit)
    for name, method in inspect.getmembers(owner, inspect.isfunction)
    if not name.startswith("_")
}


def test_every_public_name_and_method_has_parameters_an_example_and_neighbours():
    lacking = []
    for name, thing in (PUBLIC | METHODS).items():
        text = inspect.getdoc(thing) or ""
        lacking += [(name, part) for part in ("See Also\n-", ">>> ") if part not in text]
        if thing not in (bh.FitWarning, bh.MLEFit):  # users make neither
            arguments = list(inspect.signature(thing).parameters)[name in METHODS :]
            described = text.partition("Parameters\n-")[2].partition("See Also")[0]
            lacking += [(name, each) for each in arguments if each not in described]
    assert not lacking


def test_every_family_gives_its_support_mean_and_default_prior():
    for name, family in PUBLIC.items():
        if name.startswith(("emission.", "sojourn.")):
            assert all(x in family.__doc__ for x in ("Support", "Mean", "Default prior")), name


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    assert PUBLIC.keys() <= set(re.findall(r":: (?:bayeshsmm\.)?([\w.]+)", page))
