"""The cusum, two_windows and adwin boxes."""

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Port
from workbench.core.box.params import param
from workbench.core.box.watched import column_param
from workbench.models.change import adwin, cusum, two_windows
from workbench.models.change.two_windows import Distance
from workbench.models.change.watcher import Watcher, WatcherParams


class CusumParams(WatcherParams):
    column: str | None = column_param("The column to watch.")
    shift: float = param(cusum.SHIFT, "The smallest shift to look for.", unit="deviations", least=0.01, most=3)
    threshold: float = param(
        cusum.THRESHOLD, "The evidence needed. Each 1 more makes false alarms 2.7 times rarer.", least=1, most=300
    )


class CusumWatcher(Watcher[CusumParams]):
    """Reports when the mean of a column, or a model's error, moves up or down.

    It adds up how far values lie above and below the mean since the last change, in standard deviations, and reports
    when a sum passes `threshold`. Of the detectors, it is the quickest to find a sudden shift. Wired to a model's
    predictions, it watches the model's errors.
    """

    name = "cusum"
    icon = "stairs-up"
    params_model = CusumParams

    def make_detector(self) -> cusum.Cusum:
        return cusum.Cusum(self.params.shift, self.params.threshold, independent=self.params.independent)


class AdwinParams(WatcherParams):
    column: str | None = column_param("The column to watch.")
    delta: float = param(adwin.DELTA, "Lower gives fewer false alarms, and later reports.", least=1e-9, most=1)


class AdwinWatcher(Watcher[AdwinParams]):
    """Reports when the mean of a column, or a model's error, drifts at any pace.

    It keeps a window that grows while its older and newer parts agree. When they differ by more than chance, it reports
    a change and drops the older part, so even a small or slow drift is found in the end. Wired to a model's
    predictions, it watches the model's errors.
    """

    name = "adwin"
    icon = "arrow-expand-horizontal"
    params_model = AdwinParams
    detector: adwin.Adwin

    def make_detector(self) -> adwin.Adwin:
        return adwin.Adwin(self.params.delta, independent=self.params.independent)

    def summary(self) -> str:
        width = "" if self.streams["changes"].keys else f"; the window has {self.detector.width:,}"
        return super().summary() + width


class TwoWindowsParams(WatcherParams):
    column: str | None = column_param("The column to watch.")
    window: int = param(two_windows.WINDOW, "How many of the latest values to test.", unit="rows", least=10, most=10**6)
    reference: int = param(
        two_windows.REFERENCE,
        "They are compared with up to this many from just after the last change, and at least a window.",
        unit="rows",
        least=10,
        most=10**9,
    )
    distance: Distance = param("jensen_shannon", "How to measure the gap between the two.")
    threshold: float | None = param(
        None, "A greater distance is a change.", above=0, most=1, null="the least that chance seldom passes"
    )


class TwoWindowsWatcher(Watcher[TwoWindowsParams]):
    """Reports when the distribution of a column of numbers or categories changes.

    It compares the latest `window` values with the first since the last change, so it finds a new spread or shape as
    well as a new mean. It needs two windows of values before it can report, and again after each change. For categories
    it names the one whose share moved most. Wired to a model's predictions, it watches the model's errors.
    """

    name = "two_windows"
    icon = "compare-horizontal"
    params_model = TwoWindowsParams
    outputs = (Port("changes", "row, any keys, direction, before, after, for text its category, and any time."),)
    cure = None

    def make_detector(self) -> two_windows.TwoWindows:
        params, of_categories = self.params, self.watched.of_categories
        if of_categories and params.distance == "kolmogorov_smirnov":
            raise BoxError(f'{params.distance} needs an order, which "{self.watched.name}" lacks', "distance")
        return two_windows.TwoWindows(
            params.window,
            params.reference,
            params.distance,
            params.threshold,
            of_categories=of_categories,
            independent=params.independent,
        )
