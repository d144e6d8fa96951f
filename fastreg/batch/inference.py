"""Names that have moved. This file goes once nothing imports it."""

from ..inference.wald import f_tail as f_tails
from ..solvers.tails import t_tails

__all__ = ["f_tails", "t_tails"]
