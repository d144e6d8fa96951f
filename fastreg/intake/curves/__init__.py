"""The way in for a nonlinear model's data, formula and parameters."""
