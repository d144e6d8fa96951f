"""Comparing the models that some of a fit's terms make, and choosing among them."""
