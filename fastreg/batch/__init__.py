"""Many fits in one call."""

from .windows.result import RollingFit
from .windows.rolling import rolling

__all__ = ["RollingFit", "rolling"]
