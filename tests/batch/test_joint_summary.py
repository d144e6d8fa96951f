"""The summary of a fit with shared parameters."""

import numpy as np

import fastreg as fr


def test_shared_parameters_are_listed_with_their_errors():
    x = np.arange(1.0, 9)
    y = fr.curves.michaelis_menten(x, np.array([[1], [2], [3]]), 2) + np.cos(9 * x) / 50
    fits = fr.batch.nls(fr.curves.michaelis_menten, x, y, shared=["km"], mask=[False, True, True])
    last = fits.summary().splitlines()[-1]
    assert last.split() == ["km", f"{fits.params['km']:.4g}", f"{fits.se[1, 1]:.4g}"]
