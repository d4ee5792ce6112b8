"""Comparison, intervals, forecasts, plots and saving."""
