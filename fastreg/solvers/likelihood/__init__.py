"""Minimising and profiling an objective that can only be called."""
