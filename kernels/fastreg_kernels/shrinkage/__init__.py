"""Kernels for ridge, the elastic net, bounds, principal components and partial least squares."""
