"""The methods that all four models have. Each is a plain function of the model."""

from bayeshsmm.models import covariates
from bayeshsmm.models.forecasting.forecast import forecast
from bayeshsmm.models.forecasting.residuals import residuals
from bayeshsmm.models.model import Model
from bayeshsmm.models.theory import ages, classification, cycles, laws, long_run, time_course


class ChainModel(Model):
    at, along = covariates.at, covariates.along
    periodic = cycles.periodic
    forecast, residuals = forecast, residuals

    embedded_transition = laws.embedded_transition
    kernel = laws.kernel
    cumulative_kernel = laws.cumulative_kernel
    conditional_sojourn_pmf = laws.conditional_sojourn_pmf
    conditional_sojourn_cdf = laws.conditional_sojourn_cdf
    sojourn_pmf = laws.sojourn_pmf
    sojourn_cdf = laws.sojourn_cdf
    sojourn_survival = laws.sojourn_survival
    sojourn_hazard = laws.sojourn_hazard
    mean_sojourn = laws.mean_sojourn

    embedded_stationary = long_run.embedded_stationary
    limit_distribution = long_run.limit_distribution
    mean_recurrence = long_run.mean_recurrence
    mean_first_passage = long_run.mean_first_passage
    jump_rates = long_run.jump_rates
    kernel_asymptotic_variance = long_run.kernel_asymptotic_variance
    additive_functional = long_run.additive_functional

    transition_function = time_course.transition_function
    state_distribution = time_course.state_distribution
    reliability = time_course.reliability
    availability = time_course.availability
    maintainability = time_course.maintainability
    failure_rate = time_course.failure_rate
    mttf = time_course.mttf
    mttr = time_course.mttr

    age_transition = ages.age_transition
    age_stationary = ages.age_stationary

    accessibility = classification.accessibility
    communicating_classes = classification.communicating_classes
    is_irreducible = classification.is_irreducible
    recurrent = classification.recurrent
    return_probability = classification.return_probability
    period = classification.period
    ergodic = classification.ergodic
    is_ergodic = classification.is_ergodic
