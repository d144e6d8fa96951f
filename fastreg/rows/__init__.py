"""The rows of a fit, wherever they lie. Solvers and models see them only through `base.Rows`."""
