"""Following the law of the state and its age through data, and past their end."""

from bayeshsmm.models.forecasting.forecast import forecast_mixture
from bayeshsmm.models.forecasting.tracker import Tracker
