"""From a PyMC model to draws: its modes, their coordinates and NUTS."""
