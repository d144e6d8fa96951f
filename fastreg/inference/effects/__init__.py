"""Predictions and their derivatives, averaged over the rows of a fit."""
