"""TRANSITIONAL: the old constructors. Use `Influence(rows, solution, definitions)`."""

from typing import Any

from .definitions import ONE_STEP, ROBUST, generalised
from .measures import Influence


class OneStepInfluence:
    def __new__(cls, rows: Any, covariance: Any, flat: bool) -> Any:
        return cls.of(rows, covariance, flat)

    @staticmethod
    def of(rows: Any, covariance: Any, flat: bool) -> Influence:
        return Influence(rows, getattr(covariance, "solution", covariance), ONE_STEP)


class RobustInfluence:
    @staticmethod
    def of(rows: Any, covariance: Any, flat: bool) -> Influence:
        return Influence(rows, getattr(covariance, "solution", covariance), ROBUST)


class GeneralisedInfluence:
    @staticmethod
    def of(rows: Any, covariance: Any, unit: float, studentise: bool) -> Influence:
        solution = getattr(covariance, "solution", covariance)
        return Influence(rows, solution, generalised(studentise), unit=unit)
