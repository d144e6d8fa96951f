"""Maximising a likelihood that can only be called, and profiling any objective."""
