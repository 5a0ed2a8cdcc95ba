"""What an archive or a page will hold, in words, for the analyst to read before it is written."""

from collections.abc import Iterator

from workbench.catalog import catalog_of
from workbench.core.base.figures import count
from workbench.core.box.params import describe
from workbench.core.box.secrets import name_in
from workbench.core.box.views import ByKey, Table, View
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Flow
from workbench.core.flow.withholding import without_secrets
from workbench.core.run.pinned import heading, pinned_view
from workbench.core.run.snapshot import Snapshot
from workbench.sharing.narrowing import planned
from workbench.sharing.page import shared_views, shown_part
from workbench.sharing.samples import SAMPLE_ROWS
from workbench.sharing.uses import IncludedData, SourceUse, uses_in

_MOST_NAMED = 200


def archive_contents(flow: Flow, data: IncludedData) -> list[str]:
    """This reads the flow's files, as a check does. Raises FlowError."""
    lines = [f"The flow: {count(len(flow.boxes), 'box', 'boxes')}, with their settings and its notes."]
    lines += _in_settings(without_secrets(flow, catalog_of(flow)))
    if data is IncludedData.NONE:
        lines.append("No rows of its files. It names the files that the flow reads and writes, but not your folders.")
        return lines
    uses = uses_in(plan := planned(flow))
    for name, use in uses.items():
        lines += _source(name, use, data)
    for name, parameter, written in plan.flow.paths(catalog_of(flow)):
        if parameter.role == "input file" and name not in uses and getattr(plan.boxes.get(name), "reads", True):
            is_cut = data is IncludedData.SAMPLE and parameter.holds == "table"
            file = written.replace("\\", "/").rpartition("/")[2]
            lines.append(f"{name}: {f'the first {SAMPLE_ROWS:,} lines' if is_cut else 'all'} of {file}")
    return lines


def page_contents(flow: Flow, snapshot: Snapshot) -> list[str]:
    if flow.pins:
        pinned = ((pin, pinned_view(pin, snapshot)) for pin in flow.pins)
        lines = [f"    {heading(pin, view)}{_rows_in(view)}" for pin, view in pinned]
        return ["The flow's picture, notes and settings, and the views on the Results tab:", *lines]
    lines = ["The flow's picture, notes and settings, and its charts. No rows of its sources."]
    for name in reversed(list(snapshot.boxes)):
        lines += [name] if (views := shared_views(snapshot, name)) else []
        lines += [f"    {view.title}{_rows_in(view)}" for view in views]
    return lines


def _rows_in(view: View | None) -> str:
    if isinstance(view, ByKey):
        return f": the names and figures of {count(len(view.rows), view.keys_are)}"
    if not isinstance(view, Table):
        return "" if view else ": nothing to show"
    rows, caution = shown_part(view), "" if view.is_shared else ". These are rows of your data"
    return f": {count(len(rows), 'row')} of {_named(rows.schema.names)}{caution}"


def _in_settings(flow: Flow) -> Iterator[str]:
    """What somebody might not expect settings to give away."""
    catalog = catalog_of(flow)
    for name, spec in expand(flow, catalog).flow.boxes.items():
        if spec.run == "table":
            yield f"{name}: the rows that are typed into it"
        for key, parameter in describe(catalog[spec.run].params_model).items() if spec.run in catalog else ():
            written = spec.using.get(key)
            if parameter.may_be_secret and (secret := name_in(written)):
                yield f'{name}: the name of the secret "{secret}", and not the secret'
            elif parameter.may_be_secret and written and not parameter.names_a_file(written):
                yield f"{name}: the address {written}"


def _source(name: str, use: SourceUse, data: IncludedData) -> Iterator[str]:
    files = use.files[0].name if len(use.files) == 1 else count(len(use.files), "file")
    if use.is_example and not use.is_whole:
        yield f"{name}: the names of the columns in {files}, and none of its rows"
        return
    part = next((f'{key} "{it}" of ' for key in ("sheet", "table") if (it := use.setting(key))), "")
    rows = f"the first {SAMPLE_ROWS:,} rows" if data is IncludedData.SAMPLE else "all rows"
    yield f"{name}: {rows} of {part}{files}"
    yield f"    with: {_named(use.columns) or 'no column'}"
    if use.unused:
        yield f"    without: {_named(use.unused)}"
    if "text" in use.of_rejections:
        yield "    and the whole text of each row that it rejects, since the flow uses that"


def _named(columns: list[str]) -> str:
    more = f" and {len(columns) - _MOST_NAMED:,} more" if len(columns) > _MOST_NAMED else ""
    return ", ".join(columns[:_MOST_NAMED]) + more
