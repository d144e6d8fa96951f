"""Automatic differentiation: from a NumPy function to a program with exact derivatives.

A model is *traced* by calling it with stand-ins for its arguments, which record each operation on a
*tape* (a Wengert list). The tape is differentiated, and compiled for the kernels' interpreter.
"""
