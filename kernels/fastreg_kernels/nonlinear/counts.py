"""The Poisson likelihood of a curve. Unlike a GLM's mean, the curve may be zero where y is."""

from ..irls.rules import Row, Terms, make_rule
from ..jit.simd import Value, at_least, sqrt, where
from ..maths.elementary import log

#: A row with no count is weighted as if it expected at least this many. The weight 1/μ would
#: otherwise hold μ at zero there, whatever the other rows say.
_LEAST_EXPECTED = 1e-8


def count_terms(row: Row) -> Terms:
    """Return a row's Poisson deviance, score and Fisher weight."""
    y, mean, seen = row.y, row.value, row.y > 0.0
    q = mean / y
    deviance = 2.0 * where(seen, y * (q - 1.0 - log(q)), mean)
    weight = 1.0 / where(seen, mean, at_least(mean, _LEAST_EXPECTED / row.prior))
    score = where(seen, (y - mean) * weight, -1.0)

    def residuals() -> list[Value]:
        """Return each kind of residual, in the order of `irls.families.RESIDUALS`."""
        size = sqrt(row.prior * at_least(deviance, 0.0))
        pearson = score * sqrt(mean * row.prior)
        weighted = where(score < 0.0, -size, size), pearson
        return [*(where(row.prior > 0.0, value, 0.0) for value in weighted), y - mean]

    return Terms(deviance, score, weight, mean, mean >= 0.0, details=residuals)


# Having a start is what makes a rule take the mean, and not y less the mean.
counts_rule = make_rule("counts", count_terms, lambda row: row.y)
