"""Models with all their values that cover every family, for the tests that all must pass."""

import numpy as np
import pandas as pd

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.families import Emission, Positive, Real, Sojourn


class Secant(Emission):
    """A user's emission family: nothing but parameters, a density and draws."""

    parameters = {"loc": Real(), "scale": Positive()}

    def log_density(self, xp, x, loc, scale):
        return -xp.log(2 * scale * xp.cosh((x - loc) / scale)) - np.log(np.pi / 2)

    def draw(self, rng, loc, scale):
        return loc + scale * np.log(np.tan(np.pi / 2 * rng.random(len(loc))))


class Borel(Sojourn):
    """A user's sojourn family: the size of a branching process with offspring mean r / (1 + r)."""

    parameters = {"r": Positive()}

    def log_density(self, xp, k, r):
        mu = r / (1 + r)
        return (k - 1) * xp.log(mu * k) - mu * k - xp.gammaln(k + 1)


JUMPS = [[0, 0.6, 0.4], [0.3, 0, 0.7], [0.75, 0.25, 0]]
STEPS = [[0.9, 0.1], [0.2, 0.8]]

SOJOURNS = {
    "Nonparametric": sojourn.Nonparametric([[0.1, 0.2, 0.4, 0.3], [0.3, 0.15, 0.15, 0.4]]),
    "Geometric": sojourn.Geometric([0.1, 0.25]),
    "Poisson": sojourn.Poisson([4, 9]),
    "Poisson-delayed": sojourn.Poisson([2, 5], min_duration=3),
    "NegativeBinomial": sojourn.NegativeBinomial([5, 9], [0.8, 3]),
    "DiscreteWeibull": sojourn.DiscreteWeibull([0.95, 0.75], [1.6, 0.8]),
    "Logarithmic": sojourn.Logarithmic([0.95, 0.85]),
    "Uniform": sojourn.Uniform([6, 11]),
    "Gamma": sojourn.Gamma([6, 10], [4, 3]),
    "LogNormal": sojourn.LogNormal([1.5, 2.1], [0.7, 0.3]),
    "own": Borel([3, 2]),
    "shared": sojourn.Poisson(5, by="none"),
    "mixed": {0: sojourn.DiscreteWeibull(0.9, 1.3), 1: sojourn.Nonparametric([0.2, 0.3, 0.5])},
}

EMISSIONS = {
    "Categorical": emission.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], symbols="abc"),
    "Bernoulli": emission.Bernoulli([0.1, 0.85]),
    "Poisson": emission.Poisson([0.7, 6]),
    "NegativeBinomial": emission.NegativeBinomial([2, 15], [2, 6]),
    "Normal": emission.Normal([0, 3], [1, 0.7]),
    "StudentT": emission.StudentT([3, 5], [0, 4], [1, 0.8]),
    "Gamma": emission.Gamma([1, 6], [0.8, 2]),
    "VonMises": emission.VonMises([0, 3], [2, 5]),
    "MvNormal": emission.MvNormal(
        [[0, 0], [3, 1]], [[[1, 0.5], [0.5, 1]], [[0.8, -0.3], [-0.3, 1]]]
    ),
    "Markov": emission.Markov([[[0.9, 0.1], [0.6, 0.4]], [[0.2, 0.8], [0.15, 0.85]]], order=1),
    "Independent": emission.Independent(
        step=emission.Gamma([1, 5], [0.7, 2]), kind=emission.Categorical([[0.8, 0.2], [0.3, 0.7]])
    ),
    "LogNormal": emission.LogNormal([0, 2], [0.6, 0.4]),
    "Weibull": emission.Weibull([1.2, 3], [1, 6]),
    "Beta": emission.Beta([0.2, 0.7], [9, 14]),
    "Binomial": emission.Binomial([0.15, 0.6], n=9),
    "WrappedCauchy": emission.WrappedCauchy([0, 3], [0.7, 0.85]),
    "ZeroInflated": emission.ZeroInflated(emission.Gamma([1, 6], [0.8, 2]), [0.3, 0.1]),
    "ZeroInflated-counts": emission.ZeroInflated(emission.Poisson([3, 14]), [0.3, 0.1]),
    "Mixture": emission.Mixture(
        emission.Normal([[-3, 0], [4, 8]], [[0.6, 1], [0.7, 1]]), [[0.3, 0.7], [0.6, 0.4]]
    ),
    "own": Secant([0, 4], [0.6, 0.8]),
}

THREE_LEVELS = emission.Normal([-3, 0, 3], [1, 0.7, 1])
BY_PAIR = [[np.nan, 2, 6], [3, np.nan, 7], [5, 2, np.nan]]

MODELS = {
    **{
        f"HSMM-sojourn-{name}": bh.HSMM(2, sojourn=family, emission=EMISSIONS["Normal"])
        for name, family in SOJOURNS.items()
    },
    **{
        f"HSMM-emission-{name}": bh.HSMM(2, sojourn=SOJOURNS["Poisson"], emission=family)
        for name, family in EMISSIONS.items()
    },
    **{
        f"SemiMarkovChain-{name}": bh.SemiMarkovChain(2, sojourn=family)
        for name, family in SOJOURNS.items()
    },
    "HSMM-by-transition": bh.HSMM(
        sojourn=sojourn.Poisson(BY_PAIR, by="transition"), emission=THREE_LEVELS, transition=JUMPS
    ),
    "HSMM-by-next-state": bh.HSMM(
        sojourn=sojourn.Geometric([0.1, 0.2, 0.4], by="next_state"),
        emission=THREE_LEVELS,
        transition=JUMPS,
        initial=[0.5, 0.3, 0.2],
    ),
    "HSMM-under-way": bh.HSMM(
        sojourn=sojourn.NegativeBinomial(BY_PAIR, 4, by="transition"),
        emission=THREE_LEVELS,
        transition=JUMPS,
        initial=[0.5, 0.3, 0.2],
        first="under_way",
    ),
    "SemiMarkovChain-under-way": bh.SemiMarkovChain(
        sojourn=SOJOURNS["Gamma"], initial=[0.3, 0.7], first="under_way"
    ),
    "HSMM-shared": bh.HSMM(
        sojourn=sojourn.NegativeBinomial([5, 9], 2),
        emission=emission.Normal([0, 3], 0.9),
        shared=["emission_sigma", "sojourn_alpha"],
    ),
    "HMM": bh.HMM(emission=EMISSIONS["Normal"], transition=STEPS),
    "HMM-free": bh.HMM(emission=EMISSIONS["Poisson"], transition=STEPS, initial=[0.3, 0.7]),
    "SemiMarkovChain-by-transition": bh.SemiMarkovChain(
        sojourn=sojourn.Poisson(BY_PAIR, by="transition"), transition=JUMPS
    ),
    "MarkovChain": bh.MarkovChain(["dry", "wet"], transition=STEPS),
    "MarkovChain-order-2": bh.MarkovChain(order=2, transition=[*STEPS, [0.5, 0.5], [0.3, 0.7]]),
}


HALF = np.log(0.5)
#: Models that need `covariates`.
VARYING = {
    "switching AR": bh.HMM(
        emission=emission.Normal(sigma=0.8),
        transition=STEPS,
        formulas={"emission_mu": "~ lag(y) + lag(y, 2) + x"},
        shared=["emission_sigma", "emission_mu_coef[lag(y, 2)]"],
    ).with_params(emission_mu_coef=[[0, 0.5, -0.2, 0.4], [3, 0.2, -0.2, -0.5]]),
    "hazard": bh.HSMM(
        sojourn=SOJOURNS["NegativeBinomial"],
        emission=EMISSIONS["Normal"],
        formulas={"hazard": "~ x + kind"},
    ).with_params(hazard_coef=[[0.8, -0.4], [-0.6, 0.3]]),
    "observed hazard": bh.SemiMarkovChain(
        sojourn=sojourn.Poisson(BY_PAIR, by="transition"),
        transition=JUMPS,
        formulas={"hazard": "~ x"},
        shared=["hazard"],
    ).with_params(hazard_coef=[[0.7]] * 3),
    "entries": bh.HMM(
        ["low", "high"],
        emission=emission.Poisson(),
        formulas={"transition[low, high]": "~ x", "emission_mu[high]": "~ 0 + kind"},
        fixed={"transition_coef[high, low, Intercept]": -1.5},
    ).with_params(
        transition_coef=[[[0, 0], [-2, 1]], [[-1.5, 0], [0, 0]]],
        emission_mu_coef=[[0, 0, 0], [0, 2, 2.5]],
    ),
    "trials": bh.HSMM(
        sojourn=SOJOURNS["Poisson"],
        emission=emission.ZeroInflated(emission.Binomial([0.3, 0.8], n="trials"), 0.1),
        shared=["emission_zero"],
    ),
    "movement": bh.HSMM(
        ["rest", "travel"],
        sojourn=SOJOURNS["Poisson"],
        emission=emission.Independent(
            step=emission.ZeroInflated(emission.Weibull([1.5, 3]), [0.2, 0.05]),
            angle=emission.WrappedCauchy([3, 0], 0.6),
        ),
        formulas={"hazard[rest]": "~ x", "emission_step_beta[travel]": "~ log1p(lag(step))"},
        shared=["emission_angle_rho"],
    ).with_params(hazard_coef=[[0.9], [0]], emission_step_beta_coef=[[HALF, 0], [1.3, 0.3]]),
    "mixture": bh.HMM(
        emission=emission.Mixture(emission.Normal([[-3, 0], [4, 8]], [0.6, 1.1])),
        transition=STEPS,
        formulas={"emission_weights": "~ x"},
        shared=["emission_sigma"],
    ).with_params(emission_weights_coef=[[[0, 0], [0.8, 1]], [[0, 0], [-0.4, -1]]]),
}


def covariates(n):
    """A table for a length, or a list of them for a list."""
    if np.ndim(n):
        return list(map(covariates, n))
    steps, rng = np.arange(n), np.random.default_rng(n)
    x = np.sin(steps / 4) + rng.normal(0, 0.5, n)
    return pd.DataFrame(
        {"x": x, "kind": np.where(steps % 7 < 3, "a", "b"), "trials": 6 + steps % 5}
    )


def simulated(model, n, seed=0, **more):
    """The data alone, whether the chain is hidden or not."""
    drawn = model.simulate(n, random_seed=seed, **more)
    return drawn[0] if isinstance(model, bh.HSMM | bh.HMM) else drawn


def without_values(model):
    """The same kind of model with everything left to be estimated."""

    def emptied(family):
        if isinstance(family, dict):
            return {key: emptied(each) for key, each in family.items()}
        if isinstance(family, emission.Independent):
            return emission.Independent(**emptied(dict(family.families)))
        return family.replace(**dict.fromkeys(family.parameters))

    families = {k: emptied(getattr(model, k)) for k in ("sojourn", "emission") if hasattr(model, k)}
    initial = "stationary" if isinstance(model.initial, str) else "free"
    if model.formulas:
        named = {
            "formulas": model.formulas,
            "shared": model.shared,
            "fixed": model._arguments["fixed"],
        }
        return type(model)(model.states, initial=initial, **families, **named)
    return model.replace(transition=None, initial=initial, **families)
