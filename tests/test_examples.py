"""The examples run from top to bottom in their quick form, and support their findings."""

import json
import re
import runpy
from functools import partial
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pymc as pm
import pytest

import bayeshsmm as bh

EXAMPLES = Path(__file__).parents[1] / "examples"
NOTEBOOKS = pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda x: x.stem)

pytestmark = pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")  # quick runs have few draws


def seattle_spells(cells):
    assert cells["ranking"]["aic"].sort_values().index.tolist() == [
        "both",
        "season",
        "age",
        "neither",
    ]
    chances = cells["chances"].xs("estimate", axis=1, level=1)
    assert (chances.loc["July, dry for 1"] > 1.5 * chances.loc["July, dry for 10"]).all()


def cpg_islands(cells):
    islands = cells["decoded"]["HSMM"]
    assert len(islands) >= 2 and (islands["length"] >= 200).all()
    # The quick form's slice splits the second island, but both begin as on the whole sequence.
    assert (islands["start"][:2] + 14000).tolist() == [15777, 23681]
    assert (islands[["GC share", "CpG ratio"]] > [0.5, 0.6]).all(axis=None)


def buffalo(cells):
    assert cells["aic"].is_monotonic_decreasing
    assert cells["summary"].loc["resting", "peak hour"] in range(6)


def us_recessions(cells):
    assert cells["own_mle"].loglik == pytest.approx(-181.2634, abs=1e-4)  # as in statsmodels
    alarms = cells["scores"]["false alarms"]
    assert alarms["regression, posterior"] < alarms["regression, MLE"]
    assert cells["scores"].loc["Hamilton, posterior", "found"] >= 20


def nile_change_point(cells):
    assert (cells["first_year"].idxmax() == 1899).all()


def reliability(cells):
    early = cells["table"].xs("estimate", axis=1, level=1).loc["% failed within 30 days"]
    assert early["Markov chain"] > 3 * max(early["MLE"], early["posterior"])


def unfair_die(cells):
    assert cells["scores"]["HSMM"]["% wrong die"] < 0.7 * cells["scores"]["HMM"]["% wrong die"]


def random_effects(cells):
    assert (cells["errors"].filter(like="random effect") < cells["errors"]["each alone"]).all()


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


def cells_of(path, kind):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == kind]


@NOTEBOOKS
def test_notebook(path, monkeypatch):
    # So few draws do not repay compiling their graph.
    uncompiled = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    monkeypatch.setattr(bh, "fit_posterior", partial(bh.fit_posterior, **uncompiled))
    monkeypatch.setattr(pm, "sample", partial(pm.sample, nuts_sampler="pymc", **uncompiled))
    variables = {}
    for number, cell in enumerate(cells_of(path, "code"), 1):
        exec(compile("".join(cell["source"]), f"{path.name}, cell {number}", "exec"), variables)
    globals()[path.stem](variables)


@NOTEBOOKS
def test_stored_outputs_are_whole_clean_and_hold_the_findings_numbers(path):
    code = cells_of(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert path.stat().st_size < 550_000
    outputs = [output for cell in code for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.get("name") == "stderr" for output in outputs)
    shown = "".join("".join(x.get("text") or x["data"]["text/plain"]) + "\n" for x in outputs)
    assert not re.search(r"Warning|/\w+/\w+/", shown)

    def numbers(text):
        return set(map(float, re.findall(r"\d+(?:\.\d+)?", text)))

    finding = "".join(cells_of(path, "markdown")[-1]["source"])
    assert finding.startswith("## Finding") and numbers(finding)
    assert numbers(re.sub(r"(?<=\d),(?=\d)|95% interval|:00", "", finding)) <= numbers(shown)
