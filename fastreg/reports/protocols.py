"""What tables and plots read of a fit. They depend on these protocols, and on no model's class."""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ..data.columns import Array, Columns
from ..rows.base import Rows

if TYPE_CHECKING:
    from ..formula.spec import ModelSpec


class HasInference(Protocol):
    """One fit or many, with standard errors and limits for the coefficients."""

    @property
    def coef(self) -> Array: ...
    @property
    def se(self) -> Array: ...
    @property
    def statistic(self) -> Array: ...
    @property
    def p_values(self) -> Array: ...
    def conf_int(self, level: float = ..., method: Any = ...) -> Array: ...


class Reported(Protocol):
    """One fit, as far as a table of its coefficients needs it. See `Reports`."""

    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def coef(self) -> Array: ...
    @property
    def _flat(self) -> bool: ...
    @property
    def _response_names(self) -> tuple[str, ...]: ...
    @property
    def _observed_names(self) -> tuple[str, ...]: ...
    @property
    def _quantiles(self) -> Array | None: ...
    @property
    def _classes(self) -> Array | None: ...
    @property
    def _library(self) -> str: ...
    @property
    def _spec(self) -> "ModelSpec | None": ...
    def _title(self) -> str: ...


class ReportedWithInference(Reported, HasInference, Protocol):
    """One fit that has standard errors. See `InferenceReports`."""


class ReportedWithRows(Reported, Protocol):
    """One fit that has rows, and predicts new ones. See `RowReports` and `BaseFit`."""

    @property
    def fitted(self) -> Array: ...
    @property
    def resid(self) -> Array: ...
    @property
    def predict(self) -> Any: ...
    @property
    def _columns(self) -> tuple[str, ...] | None: ...
    @property
    def _responses(self) -> tuple[str, ...] | None: ...
    @property
    def _outcomes(self) -> tuple[str, ...]: ...
    @property
    def _robust_weights(self) -> Array | None: ...
    def _rows(self) -> Rows: ...
    def _in_fit(self) -> Array: ...
    def _unchanged_rows(self) -> Rows: ...
    def _new_predictors(self, new: Any) -> Columns: ...
    def _predict_own(self, **options: Any) -> Any: ...


@runtime_checkable
class HasInfluence(Protocol):
    """A fit that has deletion diagnostics."""

    def influence(self) -> Any: ...


@runtime_checkable
class GeneralisedResult(Protocol):
    """A generalised linear model, whose plots show Pearson residuals and the linear predictor."""

    dispersion: float

    def residuals(self, kind: Any = ...) -> Array: ...


@runtime_checkable
class HasComponents(Protocol):
    """A shrinkage fit whose path adds components, where that of `ridge` varies a penalty."""

    n_components: int
