"""The solvers of correlation, and of the smaller models in `models/toolkit/`."""
