"""Warnings, checks of single arguments, threads and progress bars, which every layer may use."""
