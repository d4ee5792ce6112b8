"""Posteriors. Nothing is imported here, so that `results` can be used without loading PyMC."""
