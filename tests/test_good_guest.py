"""The library leaves the process that imports it as it found it."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import bayeshsmm as bh
from bayeshsmm.mle import progress

ROOT = Path(__file__).parents[1]
SCORE = "bh.MarkovChain(transition=[[0.5, 0.5], [0.5, 0.5]]).loglik([0, 1])"


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


def test_a_c_handler_of_ctrl_c_is_left_in_place():
    done = python(f"""
import faulthandler, signal, bayeshsmm as bh
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.register(signal.SIGINT)
{SCORE}
signal.raise_signal(signal.SIGINT)
""")
    assert done.returncode == 0 and "most recent call first" in done.stderr


def test_it_imports_with_no_writable_cache():
    locator = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "/dev/null/x",
    }
    done = python(
        "import bayeshsmm as bh; print(bh.engine.longest_runs.stats.cache_path)", **locator
    )
    assert done.stdout == "None\n", done.stderr


def test_it_imports_without_the_compiler_and_says_what_needs_it():
    done = python(
        f"import bayeshsmm as bh; print(len(bh.spells('aab'))); {SCORE}", NUMBA_DISABLE_JIT="1"
    )
    assert done.stdout == "2\n" and "Unset it" in done.stderr


def test_single_precision_is_refused():
    import pytensor

    model = bh.HMM(2, emission=bh.emission.Poisson())
    with pytensor.config.change_flags(floatX="float32"), pytest.raises(ValueError, match="floatX"):
        bh.fit_posterior(model, [1, 5, 2])


def test_progress_is_plain_text_in_a_notebook_and_absent_from_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    bh.fit_mle(bh.MarkovChain(), "aab")
    assert not capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    bh.fit_mle(bh.MarkovChain(), "aab")
    assert "Fitting" in capsys.readouterr().err


def test_joblibs_multiprocessing_back_end_serves():
    done = python("""
import joblib, bayeshsmm as bh
fit = bh.fit_mle(bh.MarkovChain(), "aabbab" * 5)
with joblib.parallel_config(backend="multiprocessing"):
    assert fit.bootstrap(4, n_jobs=2, random_seed=0).equals(fit.bootstrap(4, random_seed=0))
""")  # a process of its own, since one that has loaded JAX must not fork
    assert done.returncode == 0, done.stderr


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["numpyro"]]
    declared, imported = {line.split(">")[0].split("[")[0] for line in wanted}, set()
    for path in ROOT.glob("bayeshsmm/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).split(".")[0])
    owners = packages_distributions()
    for name in imported - sys.stdlib_module_names - {"bayeshsmm"}:
        assert {owner.replace("_", "-") for owner in owners[name]} & declared, name
