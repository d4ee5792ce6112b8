"""What a posterior holds, and what follows from its draws. This loads without PyMC."""
