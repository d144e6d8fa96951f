"""Many fits in one call: a stack of problems, groups of rows, rolling windows, or a scan.

>>> import fastreg as fr
>>> fr.batch.ols([1, 2, 3, 1, 2, 3], [3, 5, 7, 9, 8, 7], by=[0, 0, 0, 1, 1, 1]).coef
array([[ 1.,  2.],
       [10., -1.]])
"""

from .average import AverageFit
from .curve_fits import NonlinearBatch
from .fit import BatchFit
from .generalised import GeneralisedBatch, glm
from .influence import BatchInfluence
from .joint import JointBatch
from .linear import BoundedBatch, LinearBatch, ols
from .nonlinear import nls
from .robust import RobustBatch, robust
from .scans.result import ScanFit
from .scans.scan import scan
from .windows.result import RollingFit
from .windows.rolling import rolling

__all__ = [
    "AverageFit",
    "BatchFit",
    "BatchInfluence",
    "BoundedBatch",
    "GeneralisedBatch",
    "JointBatch",
    "LinearBatch",
    "NonlinearBatch",
    "RobustBatch",
    "RollingFit",
    "ScanFit",
    "glm",
    "nls",
    "ols",
    "robust",
    "rolling",
    "scan",
]
