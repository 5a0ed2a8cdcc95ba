"""Stream Mining Workbench. Only the names in `__all__` are public; every submodule may change."""

from typing import TYPE_CHECKING

from workbench.core.errors import FlowError, RunError

if TYPE_CHECKING:
    from workbench.api import run
else:

    def __getattr__(name):
        """The boxes are imported on first use, so that the command can set the process up before that."""
        if name != "run":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from workbench.api import run

        return run


__all__ = ["FlowError", "RunError", "run"]
