"""Generalised linear and multinomial models."""
