"""Plots of a fit, a posterior or both. Each returns a Matplotlib figure."""
