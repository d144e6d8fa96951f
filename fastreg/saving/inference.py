"""The records of `Estimates` and what they hold, and of a model's family and terms."""

from ..data.terms import Term
from ..inference.covariance.factored import FactoredCovariance, Sandwich
from ..inference.covariance.satterthwaite import Satterthwaite
from ..inference.covariance.unreplicated import Unreplicated
from ..inference.estimates import Estimates
from ..inference.wald import WaldTest
from ..solvers.irls.family import FamilyLink, to_family
from ..solvers.null_space import NullSpace
from ..support.saved import saved

saved(
    "estimates",
    "names coef covariance n_obs rank df_resid df_test null_space null_space_index confounded",
)(Estimates)
saved(
    "covariance",
    "root kept column_scales response_scales variance meat unreplicated max_equations "
    "satterthwaite",
    may_be_singular="is_root_robust",
)(FactoredCovariance)
saved("sandwich", "meats description clusters unreplicated df_test satterthwaite basis")(Sandwich)
saved("satterthwaite", whitened_rows="rows", adjusted_rows="adjusted", gram="gram")(Satterthwaite)
saved("unreplicated", "coefficients direction basis", omit="*")(Unreplicated)
saved("test", "statistic p_value df df_resid")(WaldTest)
saved("null space", "directions allowance involved confounded")(NullSpace)
saved(
    "family",
    "name link theta",
    power=lambda own: own.power if own.name == "tweedie" else None,
    omit="*",
    build=to_family,
)(FamilyLink)
saved("term", "name factors columns")(Term)
