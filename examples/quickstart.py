"""Fit Seattle's wet and dry spells by maximum likelihood and by NUTS, and compare the two.

It prints the comparison and saves seattle_spells.png in the current folder.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import bayeshsmm as bh


def main() -> None:
    wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    model = bh.HSMM(
        states=["dry", "wet"],
        sojourn=bh.sojourn.NegativeBinomial(),
        emission=bh.emission.Bernoulli(),
    )

    print("Fitting by maximum likelihood. The first run also compiles, which takes a while.")
    mle = bh.fit_mle(model, wet, random_seed=1)
    print(f"Log-likelihood {mle.loglik:.4f} on {len(wet):,} days. Sampling the posterior.")
    idata = bh.fit_posterior(model, wet, random_seed=1, progressbar=sys.stderr.isatty())

    table = bh.compare_estimates(mle, idata)
    r_hat, divergences = table["r_hat"].max(), int(idata["sample_stats"]["diverging"].sum())
    print(table.round(3).round({"ess_bulk": 0}).to_string())
    print(f"Largest R-hat {r_hat:.3f}, {divergences} divergences.")

    figure = plt.figure(figsize=(13, 4.6), layout="constrained")
    left, right = figure.subfigures(1, 2, wspace=0.05)
    shown = ["mean_sojourn", "sojourn_alpha", "limit_distribution", "emission_p"]
    bh.plot_estimates(mle, idata, var_names=shown, figure=left)
    bh.plot_sojourn(mle, idata, horizon=20, figure=right)
    figure.suptitle("Dry and wet spells in Seattle, 2012 to 2015 (days)")
    path = Path("seattle_spells.png").resolve()
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")

    if not r_hat <= 1.01 or divergences:
        sys.exit("The sampler did not converge: R-hat must be 1.01 or less, with no divergences.")


if __name__ == "__main__":
    main()
