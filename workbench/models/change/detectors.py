"""The change detectors by name, each with its default settings, for use inside other boxes."""

from collections.abc import Callable, Mapping

from workbench.models.change.adwin import Adwin
from workbench.models.change.cusum import Cusum
from workbench.models.change.detector import Detector
from workbench.models.change.two_windows import TwoWindows

__all__ = ["DETECTORS", "Detector"]

DETECTORS: Mapping[str, Callable[..., Detector]] = {"cusum": Cusum, "two_windows": TwoWindows, "adwin": Adwin}
