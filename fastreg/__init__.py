"""Regression that is faster than the normal equations and more accurate than LAPACK.

>>> import fastreg as fr
>>> fr.ols([1, 2, 3], [3, 5, 7]).coef
array([1., 2.])
"""

from . import batch
from .dropin.curve_fit import curve_fit
from .dropin.lstsq import lstsq
from .dropin.qr import qr
from .inference.influence.measures import Influence
from .inference.prediction import Prediction
from .inference.wald import WaldTest
from .models.generalised.glm import glm
from .models.generalised.glm_fit import GeneralisedFit
from .models.generalised.multinomial import multinomial
from .models.generalised.multinomial_fit import MultinomialFit
from .models.linear.accumulator import Accumulator
from .models.linear.linear_fit import LinearFit
from .models.linear.ols import ols
from .models.nonlinear.mle import mle
from .models.nonlinear.mle_fit import MaximumLikelihood
from .models.nonlinear.nls import nls
from .models.nonlinear.nonlinear_fit import NonlinearFit
from .models.robust.lp import lp
from .models.robust.quantile import NormFit, lad, quantile
from .models.robust.robust import RobustFit, robust
from .models.selection.stepwise import step
from .models.selection.variance import anova, drop1
from .models.shrinkage.components import ComponentFit, pcr, pls
from .models.shrinkage.ridge import RidgeFit, ridge
from .models.toolkit.autoregression import AutoregressiveFit, ar
from .models.toolkit.boxcox import BoxCoxFit, boxcox
from .models.toolkit.cor import cor
from .models.toolkit.deming import DemingFit, deming
from .models.toolkit.geometric_median import geometric_median
from .models.toolkit.segmented import SegmentedFit, segmented
from .models.toolkit.sparse_recovery import sparse_recover
from .resampling.bootstrap import bootstrap
from .resampling.result import Bootstrap
from .runtime import precompile
from .support.alerts import ConvergenceWarning, MissingDataWarning, RankWarning, SeparationWarning
from .support.pool import threads

__version__ = "0.2.0"

__all__ = [
    "Accumulator",
    "AutoregressiveFit",
    "Bootstrap",
    "BoxCoxFit",
    "ComponentFit",
    "ConvergenceWarning",
    "DemingFit",
    "GeneralisedFit",
    "Influence",
    "LinearFit",
    "MaximumLikelihood",
    "MissingDataWarning",
    "MultinomialFit",
    "NonlinearFit",
    "NormFit",
    "Prediction",
    "RankWarning",
    "RidgeFit",
    "RobustFit",
    "SegmentedFit",
    "SeparationWarning",
    "WaldTest",
    "anova",
    "ar",
    "batch",
    "bootstrap",
    "boxcox",
    "cor",
    "curve_fit",
    "deming",
    "drop1",
    "geometric_median",
    "glm",
    "lad",
    "lp",
    "lstsq",
    "mle",
    "multinomial",
    "nls",
    "ols",
    "pcr",
    "pls",
    "precompile",
    "qr",
    "quantile",
    "ridge",
    "robust",
    "segmented",
    "sparse_recover",
    "step",
    "threads",
]
