"""Stream Mining Workbench. Only the names in `__all__` are public; every submodule may change."""

from importlib import import_module
from typing import TYPE_CHECKING

from workbench.core.base.errors import FlowError, RunError

if TYPE_CHECKING:
    from workbench.api.flow import Flow, run
    from workbench.api.running import Results
    from workbench.conformance.authors import check_box
    from workbench.plugins.bases import Aggregate, Classifier, Transform, setting
else:
    _HOMES = {
        "Flow": "api.flow",
        "run": "api.flow",
        "Results": "api.running",
        "check_box": "conformance.authors",
        "Aggregate": "plugins.bases",
        "Classifier": "plugins.bases",
        "Transform": "plugins.bases",
        "setting": "plugins.bases",
    }

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command can set the process up first, and a plug-in loads no boxes."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Aggregate",
    "Classifier",
    "Flow",
    "FlowError",
    "Results",
    "RunError",
    "Transform",
    "check_box",
    "run",
    "setting",
]
