"""Default priors, and those that a user gives, as PyMC variables."""
