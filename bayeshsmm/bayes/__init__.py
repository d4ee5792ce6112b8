"""Priors, the PyMC distribution and sampling.

Nothing is imported here, so that `posterior` can be used without loading PyMC.
"""
