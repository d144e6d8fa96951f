"""Least squares in rolling, expanding and fading windows."""
