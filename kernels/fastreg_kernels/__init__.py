"""Numba kernels behind fastreg. They take arrays and scalars, fill outputs and return codes."""
