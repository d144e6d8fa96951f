"""Nonlinear least squares: the tape interpreter, its row steps and Levenberg–Marquardt."""
