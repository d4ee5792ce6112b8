"""Views for notebooks are compact, escaped and quick."""

import dataclasses

import numpy as np
import pytest

import bayeshsmm as bh
from bayeshsmm.report.html import fit_html, model_html
from tests.report import fits


@pytest.mark.parametrize("case", [fits.normal, fits.machine, fits.seasonal])
def test_a_fit_shows_its_values_and_computes_no_standard_errors(case):
    fit = dataclasses.replace(case()[0], notes=("<script>",))
    view = fit_html(fit)
    assert f"{fit.aic:,.2f}" in view
    assert all(f"{value.flat[1]:.4g}" in view for value in fit.model.params.values())
    assert "<script>" not in view
    assert "curvature" not in vars(fit)


def test_names_stay_text():
    name = "<img src=x>"
    model = bh.HSMM(
        sojourn={name: bh.sojourn.Poisson(2), "b": bh.sojourn.Geometric()},
        emission=bh.emission.Independent(**{name: bh.emission.Categorical([0.5, 0.5], [name, 2])}),
        fixed=[f"sojourn_{name}_mu"],
    )
    for view in (model_html(model), model_html(bh.MarkovChain(fixed=[name]))):
        assert "<img" not in view
        assert "&lt;img src=x&gt;" in view


def test_a_large_model_has_a_small_view():
    model = bh.MarkovChain(list("ACGT"), order=6, transition=np.full((4**6, 4), 0.25))
    assert len(model_html(model)) < 5000
    assert len(model_html(bh.MarkovChain(transition=np.full((300, 300), 1 / 300)))) < 8000
