"""From a NumPy function to a program for the interpreter, with exact derivatives."""
