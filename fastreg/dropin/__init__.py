"""Replacements for NumPy functions, with the same arguments, results and errors."""
