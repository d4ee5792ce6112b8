"""What every model can say about the next steps of a sequence."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeshsmm.models.forecasting.forecast import forecast_mixture
from bayeshsmm.models.forecasting.residuals import residuals
from bayeshsmm.models.model import Model, Seed

if TYPE_CHECKING:
    import xarray as xr


class Forecasting(Model):
    def forecast(
        self,
        data: Any,
        horizon: int,
        *,
        prob: float = 0.95,
        known_states: Any = None,
        covariates: Any = None,
        future_covariates: Any = None,
    ) -> "xr.Dataset":
        """The exact law of the next `horizon` steps, given the data and the model's values.

        Parameters
        ----------
        prob : float
            The probability of the central interval of each observation.
        future_covariates : DataFrame, optional
            For a model with formulas, a row for each step ahead. Many sequences share one table,
            or have a list, dict or groupby of them.

        Returns
        -------
        Dataset
            Along ``step`` (1 to `horizon`, with ``time`` continuing the data's index), and along
            ``sequence`` if there are many:

            - ``state_probability``;
            - ``observation_mean``, ``observation_lower`` and ``observation_upper``, or
              ``symbol_probability``; under `Independent` the names begin with the column's;
            - ``remaining_stay``, the law of the number of further steps (``duration``, from 0) in
              the present state, and ``remaining_stay_by_state``, jointly with that state;
            - ``stay_continues``, the probability that the present stay covers a step.
        """
        return forecast_mixture(
            [self],
            data,
            horizon,
            prob=prob,
            known_states=known_states,
            covariates=covariates,
            future_covariates=future_covariates,
        )

    def residuals(
        self,
        data: Any,
        random_seed: Seed = None,
        *,
        known_states: Any = None,
        covariates: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """One-step pseudo-residuals, which are independent standard normal if the model is right.

        Each is the normal quantile of P(Y_t <= y_t | the data before t), drawn uniformly within
        the step of that function for discrete data, and at most 8.2 in size. They have the data's
        index, a column for each of several columns, and NaN where nothing is observed.
        """
        model, sample = self.read(data, known_states, covariates)
        return residuals(
            model.structure, model.values(), sample, np.random.default_rng(random_seed)
        )
