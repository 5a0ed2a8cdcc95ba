"""Stream Mining Workbench. Only the names in `__all__` are public; every submodule may change."""

from workbench.api import run
from workbench.core.errors import FlowError, RunError

__all__ = ["FlowError", "RunError", "run"]
