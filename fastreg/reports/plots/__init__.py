"""Plots of a fit. Importing this package loads matplotlib, so it is done on first use."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "matplotlib":
        raise
    raise ModuleNotFoundError(
        'plots need matplotlib, which is fastreg\'s "plot" extra: pip install matplotlib',
        name="matplotlib",
    ) from None
