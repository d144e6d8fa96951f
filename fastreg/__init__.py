"""Regression that is faster than the normal equations and more accurate than LAPACK.

>>> import fastreg as fr
>>> fr.ols([1, 2, 3], [3, 5, 7]).coef
array([1., 2.])
"""

from .alerts import ConvergenceWarning, MissingDataWarning, RankWarning, SeparationWarning
from .dropin.curve_fit import curve_fit
from .dropin.lstsq import lstsq
from .dropin.qr import qr
from .engine.pool import threads
from .models.glm import glm
from .models.glm_fit import GeneralisedFit
from .models.linear_fit import LinearFit
from .models.lp import lp
from .models.multinomial import multinomial
from .models.multinomial_fit import MultinomialFit
from .models.nls import nls
from .models.nonlinear_fit import NonlinearFit
from .models.ols import ols
from .models.quantile import NormFit, lad, quantile
from .models.robust import RobustFit, robust
from .results.inference import WaldTest
from .results.influence import Influence
from .results.prediction import Prediction
from .runtime import precompile

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "GeneralisedFit",
    "Influence",
    "LinearFit",
    "MissingDataWarning",
    "MultinomialFit",
    "NonlinearFit",
    "NormFit",
    "Prediction",
    "RankWarning",
    "RobustFit",
    "SeparationWarning",
    "WaldTest",
    "curve_fit",
    "glm",
    "lad",
    "lp",
    "lstsq",
    "multinomial",
    "nls",
    "ols",
    "precompile",
    "qr",
    "quantile",
    "robust",
    "threads",
]
