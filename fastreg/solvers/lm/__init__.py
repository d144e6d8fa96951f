"""Fitting a curve: what `nls` and `curve_fit` share."""
