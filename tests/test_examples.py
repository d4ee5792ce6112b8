"""The examples run from top to bottom, in a folder of their own, and support their findings.

They share one process, and so their compiled models.
"""

import json
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = [
    pytest.mark.xdist_group("examples"),
    pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning"),  # quick runs have few draws
]


def seattle_spells(cells):
    aic = {name: fit.aic for name, fit in cells["mle"].items()}
    assert aic["seasonal"] + 40 < aic["HSMM"] < aic["HMM"]
    assert cells["ranking"].index[0] == "seasonal"
    assert all(found["lower"].sel(quantity="ratio") > 1.5 for found in cells["by_method"].values())


def cpg_islands(cells):
    islands = cells["decoded"]["at least 200"]
    assert len(islands) == 2
    assert (islands[["GC share", "CpG ratio"]] > [0.5, 0.6]).all(axis=None)


def unfair_die(cells):
    assert cells["scores"]["HSMM"]["wrong die"] < 0.7 * cells["scores"]["HMM"]["wrong die"]


def us_recessions(cells):
    assert len(cells["recessions"]) == 7
    assert cells["by_method"]["posterior"]["estimate"] > 5 * cells["by_method"]["MLE"]["estimate"]


def reliability(cells):
    early = cells["table"].xs("estimate", axis=1, level=1).loc["% failed within 30 days"]
    assert early["Markov chain"] > 3 * max(early["MLE"], early["posterior"])


def random_effects(cells):
    results = cells["results"]
    assert results["error of the hierarchical fit"] < results["error of the separate fits"]


FINDINGS = {
    check.__name__: check
    for check in (
        seattle_spells,
        cpg_islands,
        unfair_die,
        us_recessions,
        reliability,
        random_effects,
    )
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAYESHSMM_QUICK", "1")
    matplotlib.use("Agg")
    yield
    plt.close("all")


def test_quickstart(capsys):
    runpy.run_path(str(EXAMPLES / "quickstart.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "-832.4225" in printed
    assert "mean_sojourn[dry]" in printed
    assert plt.imread("seattle_spells.png").std() > 0


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path):
    variables = {}
    for number, cell in enumerate(json.loads(path.read_text(encoding="utf-8"))["cells"]):
        if cell["cell_type"] == "code":
            assert not cell["outputs"], "Notebooks are kept without outputs."
            exec(compile("".join(cell["source"]), f"{path.name}, cell {number}", "exec"), variables)
    FINDINGS[path.stem](variables)
