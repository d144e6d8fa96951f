"""Fitting curves by the Levenberg–Marquardt method, as in MINPACK (Moré, 1978).

`solve` is the way in. It runs a `search` over starts, each of which minimises one of the `losses`
by way of the `driver`, whose steps are taken in `fastreg_kernels.nonlinear`.
"""
