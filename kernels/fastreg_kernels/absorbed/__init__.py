"""Kernels that remove the effects of factors with many levels, without their dummies."""
