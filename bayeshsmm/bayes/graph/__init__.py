"""The likelihood as a PyTensor op, and the PyMC distribution around it."""
