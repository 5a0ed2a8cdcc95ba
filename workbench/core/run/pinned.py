"""The views that a flow's pins stand for, for the Results tab and the page alike."""

from collections.abc import Sequence

from workbench.core.box.chart import Chart
from workbench.core.box.model_types import WITHIN
from workbench.core.box.views import ByKey, Table, View
from workbench.core.flow.flow import Pin
from workbench.core.run import charts
from workbench.core.run.snapshot import Snapshot


def views_of_run(snapshot: Snapshot) -> list[View]:
    """What a pin without a box may name."""
    compared = [charts.comparison(snapshot, measure) for measure in charts.measures(snapshot)]
    return [
        *charts.run_charts(snapshot, in_full=False),
        charts.operators(snapshot),
        charts.latest_scores(snapshot),
        *compared,
    ]


def pinned_view(pin: Pin, snapshot: Snapshot) -> View | None:
    """None if there is no such view. A pin never comes to stand for another table, whose rows it would share."""
    views: Sequence[View] = snapshot.views.get(pin.box, ()) if pin.box else views_of_run(snapshot)
    is_first_wanted = not pin.view or pin.view.endswith(": ")  # of the box, or of a box within an instance
    for view in views:
        title, wanted = _plain(view.title), _plain(pin.view)
        if title.startswith(wanted) if is_first_wanted else title == wanted:
            return view
    if len(views) == 1 and not isinstance(views[0], Table | ByKey):  # a chart that has been given another title
        return views[0]
    return None


def heading(pin: Pin, view: View | None) -> str:
    """The pin's own title, or else one made of its box and its view."""
    if isinstance(view, Chart) and view.title:
        return pin.title or view.title
    title = view.title if view else pin.view
    names = [title] if title.casefold() == pin.box.casefold() else [pin.box, title]
    return pin.title or ": ".join(filter(None, names))


def _plain(title: str) -> str:
    """However deep its box is within an instance, and whether or not its figures are all in percent."""
    return title.replace(WITHIN, ": ").removesuffix(" (%)")
