"""Least squares in moving windows, with a stretch of the series in each SIMD lane."""
