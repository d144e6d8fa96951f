"""Fast regression that keeps more digits than the normal equations or LAPACK.

>>> import fastreg as fr
>>> fr.ols([1, 2, 3], [3, 5, 7]).coef
array([1., 2.])
"""

import importlib
import typing

from fastreg_kernels.jit import interrupts as _interrupts

from .support.alerts import ConvergenceWarning as ConvergenceWarning
from .support.alerts import MissingDataWarning as MissingDataWarning
from .support.alerts import RankWarning as RankWarning
from .support.alerts import SeparationWarning as SeparationWarning
from .support.pool import threads as threads

__version__ = "0.2.0"

#: The public names of each module. A module is imported when one of them is first used, so that a
#: program's start-up pays only for the models that it fits.
_PUBLIC = {
    "dropin.curve_fit": ["curve_fit"],
    "dropin.least_squares": ["least_squares"],
    "dropin.lstsq": ["lstsq"],
    "dropin.nnls": ["nnls"],
    "dropin.qr": ["qr"],
    "inference.derived": ["DerivedEstimate"],
    "inference.influence.measures": ["Influence"],
    "inference.prediction": ["Prediction"],
    "inference.wald": ["WaldTest"],
    "models.generalised.gee": ["MarginalFit", "gee"],
    "models.generalised.glm": ["glm"],
    "models.generalised.glm_fit": ["GeneralisedFit"],
    "models.generalised.multinomial": ["multinomial"],
    "models.generalised.multinomial_fit": ["MultinomialFit"],
    "models.linear.accumulator": ["Accumulator"],
    "models.linear.gls": ["CorrelatedFit", "gls"],
    "models.linear.iv": ["iv"],
    "models.linear.iv_fit": ["InstrumentalFit"],
    "models.linear.linear_fit": ["LinearFit"],
    "models.linear.ols": ["ols"],
    "models.nonlinear.mle": ["mle"],
    "models.nonlinear.mle_fit": ["MaximumLikelihood"],
    "models.nonlinear.nls": ["nls"],
    "models.nonlinear.nonlinear_fit": ["NonlinearFit"],
    "models.nonlinear.odr": ["OrthogonalFit", "odr"],
    "models.priors.bayes": ["BayesFit", "bayes"],
    "models.priors.gaussian_process": ["GaussianProcessFit", "gaussian_process"],
    "models.robust.lp": ["lp"],
    "models.robust.quantile": ["NormFit", "QuantilesFit", "lad", "quantile"],
    "models.robust.robust": ["RobustFit", "robust"],
    "models.selection.stepwise": ["step"],
    "models.selection.variance": ["anova", "drop1"],
    "models.shrinkage.components": ["ComponentFit", "pcr", "pls"],
    "models.shrinkage.elastic_net": ["ElasticNetFit", "elastic_net", "lasso"],
    "models.shrinkage.ridge": ["RidgeFit", "ridge"],
    "models.toolkit.autoregression": ["AutoregressiveFit", "ar"],
    "models.toolkit.boxcox": ["BoxCoxFit", "boxcox"],
    "models.toolkit.complete_matrix": ["complete_matrix"],
    "models.toolkit.cor": ["cor"],
    "models.toolkit.deming": ["DemingFit", "deming"],
    "models.toolkit.geometric_median": ["geometric_median"],
    "models.toolkit.segmented": ["SegmentedFit", "segmented"],
    "models.toolkit.sparse_recovery": ["sparse_recover"],
    "models.toolkit.tls": ["TotalFit", "tls"],
    "reports.side_by_side": ["table"],
    "resampling.bootstrap": ["bootstrap"],
    "resampling.result": ["Bootstrap"],
    "runtime": ["precompile"],
    "saving.files": ["load"],
    "support.alerts": [
        "ConvergenceWarning",
        "MissingDataWarning",
        "RankWarning",
        "SeparationWarning",
    ],
    "support.pool": ["threads"],
}

if typing.TYPE_CHECKING:
    from . import batch as batch
    from . import curves as curves
    from .dropin.curve_fit import curve_fit as curve_fit
    from .dropin.least_squares import least_squares as least_squares
    from .dropin.lstsq import lstsq as lstsq
    from .dropin.nnls import nnls as nnls
    from .dropin.qr import qr as qr
    from .inference.derived import DerivedEstimate as DerivedEstimate
    from .inference.influence.measures import Influence as Influence
    from .inference.prediction import Prediction as Prediction
    from .inference.wald import WaldTest as WaldTest
    from .models.generalised.gee import MarginalFit as MarginalFit
    from .models.generalised.gee import gee as gee
    from .models.generalised.glm import glm as glm
    from .models.generalised.glm_fit import GeneralisedFit as GeneralisedFit
    from .models.generalised.multinomial import multinomial as multinomial
    from .models.generalised.multinomial_fit import MultinomialFit as MultinomialFit
    from .models.linear.accumulator import Accumulator as Accumulator
    from .models.linear.gls import CorrelatedFit as CorrelatedFit
    from .models.linear.gls import gls as gls
    from .models.linear.iv import iv as iv
    from .models.linear.iv_fit import InstrumentalFit as InstrumentalFit
    from .models.linear.linear_fit import LinearFit as LinearFit
    from .models.linear.ols import ols as ols
    from .models.nonlinear.mle import mle as mle
    from .models.nonlinear.mle_fit import MaximumLikelihood as MaximumLikelihood
    from .models.nonlinear.nls import nls as nls
    from .models.nonlinear.nonlinear_fit import NonlinearFit as NonlinearFit
    from .models.nonlinear.odr import OrthogonalFit as OrthogonalFit
    from .models.nonlinear.odr import odr as odr
    from .models.priors.bayes import BayesFit as BayesFit
    from .models.priors.bayes import bayes as bayes
    from .models.priors.gaussian_process import GaussianProcessFit as GaussianProcessFit
    from .models.priors.gaussian_process import gaussian_process as gaussian_process
    from .models.robust.lp import lp as lp
    from .models.robust.quantile import NormFit as NormFit
    from .models.robust.quantile import QuantilesFit as QuantilesFit
    from .models.robust.quantile import lad as lad
    from .models.robust.quantile import quantile as quantile
    from .models.robust.robust import RobustFit as RobustFit
    from .models.robust.robust import robust as robust
    from .models.selection.stepwise import step as step
    from .models.selection.variance import anova as anova
    from .models.selection.variance import drop1 as drop1
    from .models.shrinkage.components import ComponentFit as ComponentFit
    from .models.shrinkage.components import pcr as pcr
    from .models.shrinkage.components import pls as pls
    from .models.shrinkage.elastic_net import ElasticNetFit as ElasticNetFit
    from .models.shrinkage.elastic_net import elastic_net as elastic_net
    from .models.shrinkage.elastic_net import lasso as lasso
    from .models.shrinkage.ridge import RidgeFit as RidgeFit
    from .models.shrinkage.ridge import ridge as ridge
    from .models.toolkit.autoregression import AutoregressiveFit as AutoregressiveFit
    from .models.toolkit.autoregression import ar as ar
    from .models.toolkit.boxcox import BoxCoxFit as BoxCoxFit
    from .models.toolkit.boxcox import boxcox as boxcox
    from .models.toolkit.complete_matrix import complete_matrix as complete_matrix
    from .models.toolkit.cor import cor as cor
    from .models.toolkit.deming import DemingFit as DemingFit
    from .models.toolkit.deming import deming as deming
    from .models.toolkit.geometric_median import geometric_median as geometric_median
    from .models.toolkit.segmented import SegmentedFit as SegmentedFit
    from .models.toolkit.segmented import segmented as segmented
    from .models.toolkit.sparse_recovery import sparse_recover as sparse_recover
    from .models.toolkit.tls import TotalFit as TotalFit
    from .models.toolkit.tls import tls as tls
    from .reports.side_by_side import table as table
    from .resampling.bootstrap import bootstrap as bootstrap
    from .resampling.result import Bootstrap as Bootstrap
    from .runtime import precompile as precompile
    from .saving.files import load as load
else:
    _MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
    __all__ = sorted([*_MODULE_OF, "batch", "curves"])

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Importing kernels calls LLVM, where Ctrl-C could leave a lock held.
        with _interrupts.deferred():
            module = importlib.import_module(f".{_MODULE_OF.get(name, name)}", __name__)
        return globals().setdefault(name, getattr(module, name) if name in _MODULE_OF else module)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
