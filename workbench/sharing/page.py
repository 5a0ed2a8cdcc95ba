"""A run's charts and results as one HTML page, which has no script and fetches nothing."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape
from pathlib import PureWindowsPath

import pyarrow as pa

from workbench.catalog import catalog_of
from workbench.core.base.addresses import redacted
from workbench.core.box.chart import Chart
from workbench.core.box.network import Network
from workbench.core.box.profiles import Profile
from workbench.core.box.views import (
    ByKey,
    Confusion,
    Curves,
    Drawn,
    Histogram,
    OverTime,
    Ranking,
    RulePlot,
    Scatter,
    Table,
    Tree,
    View,
)
from workbench.core.flow.flow import Flow, Pin
from workbench.core.flow.withholding import without_secrets
from workbench.core.rows.columns import is_number
from workbench.core.rows.shown import cell_texts, reading_order
from workbench.core.run import charts
from workbench.core.run.pinned import heading, pinned_view
from workbench.core.run.snapshot import Snapshot, State
from workbench.sharing.diagram import diagram
from workbench.sharing.folders import without_folders
from workbench.sharing.profile_table import profile_table
from workbench.sharing.progress import Progress, unwatched

OUTPUT_ROWS = 100
TABLE_ROWS = 1000
_COLUMNS = 50
_HISTOGRAMS = 12
_KEYS = 4
_ROW_INCHES, _LEAST_INCHES, _PINNED_INCHES = 10.5, 3.5, 3.3
"""The width that a row of pinned pictures shares, the least width of one, and their height."""

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232b; background: #fff; max-width: 76rem; margin: 2rem auto;
  padding: 0 1rem }
h2 { border-top: 1px solid #d5d9e0; padding-top: 1rem; margin: 2rem 0 .3rem }
h3 { font-size: 1em; margin: .5rem 0 }
p { margin: .3rem 0; white-space: pre-wrap; overflow-wrap: anywhere }
small, .muted { color: #5c6672; font-weight: 400 }
.problem { color: #b3261e }
.views { display: flex; flex-wrap: wrap; gap: 1rem 1.5rem; margin-top: 1rem }
.views > div { max-width: 100% }
svg { width: 24rem; max-width: 100%; height: auto }
.wide svg { width: 40rem }
.picture { overflow-x: auto; margin-top: 1rem }
.flow { font-size: 12px; fill: #1d232b }
.flow rect { fill: #f7f8fa; stroke: #9aa3af }
.flow .note { fill: #fff8d6; stroke: #e0d38e }
.flow .arrow { fill: none; stroke: #5c6672; stroke-width: 1.5 }
.flow .head, .flow .small { fill: #5c6672; font-size: 11px }
.flow .name { font-size: 14px; font-weight: 600 }
.flow .end { text-anchor: end }
.scroll { max-height: 20rem; overflow: auto; scrollbar-gutter: stable }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: left; white-space: pre }
thead th { position: sticky; top: 0; background: #eceef2 }
tbody tr:nth-child(even) { background: #f7f8fa }
.number { text-align: right }
.pins { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: 1rem }
.pins section { flex: 1 1 20rem; min-width: 0; border: 1px solid #d5d9e0; border-radius: 6px; padding: .7rem 1rem }
.pins h2 { font-size: 1.1em; border: 0; padding: 0; margin: 0; overflow-wrap: anywhere }
.pins svg, .pins table { width: 100% }
details { margin-top: 2rem }
summary { color: #5c6672; cursor: pointer }
</style>
"""


def page(flow: Flow, snapshot: Snapshot, progress: Progress = unwatched) -> bytes:
    """A run as HTML. It names no folder, and has no rows of a source unless they are pinned.

    If the flow has pins, it shows those views alone. If not, it has the results of every box, from last to first.
    """
    flow = without_secrets(flow, catalog_of(flow))
    private = without_folders(flow)
    title = escape(flow.name or "A run")
    own: list[View] = [chart for chart in charts.run_charts(snapshot) if chart.lines]
    if snapshot.scores:
        own.append(charts.latest_scores(snapshot))
    headline = _paragraph(f"{snapshot.headline}  ·  k = {snapshot.k}", "muted")
    parts = [
        f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>",
        "" if flow.pins and snapshot.state is State.DONE else headline,
        *(_paragraph(private(str(problem)), "problem") for problem in snapshot.problems),
        _paragraph(flow.notes),
    ]
    if flow.pins:
        parts += [*_pinned_rows(flow, snapshot, private, progress), "<details><summary>How this was made</summary>"]
        parts.append(headline)
    parts.append(f'<div class="picture">{diagram(flow)}</div>')
    if not flow.pins:
        parts.append(_views([*own, charts.operators(snapshot)]))
    numbers = {name: number for number, name in enumerate(flow.boxes)}
    for done, (name, status) in enumerate(reversed(list(snapshot.boxes.items()))):
        progress(1.0 if flow.pins else done / len(snapshot.boxes))
        parts += [
            f'<h2 id="box{numbers.get(name)}">{escape(name)} <small>{escape(_statement(name, flow))}</small></h2>',
            _paragraph(private(status.summary)),
            _paragraph(private("\n".join(status.shared_notes)) if not status.is_source else "", "muted"),
            "" if flow.pins else _views(shared_views(snapshot, name)),
        ]
    if flow.pins:
        parts.append("</details>")
    return "\n".join([*filter(None, parts), "</html>\n"]).encode(errors="replace")


def shared_views(snapshot: Snapshot, box: str) -> list[View]:
    """What a page without pins has of a box."""
    views: list[View] = []
    for view in snapshot.views.get(box, ()):
        if not isinstance(view, Table):
            views.append(view)
        elif view.is_shared and len(view.rows):
            views.append(view if view.lead is None else replace(view, lead=view.lead.slice(0, OUTPUT_ROWS)))
    return views


def shown_part(view: Table) -> pa.Table:
    """The end of an output, unless its latest answer is longer than that. The start of any other table."""
    rows = view.table()
    if view.lead is not None:
        rows = view.lead
    elif view.output:
        rows = rows.slice(max(0, len(rows) - OUTPUT_ROWS))
    return rows.slice(0, TABLE_ROWS).select(reading_order(rows.schema)[:_COLUMNS])


def _pinned_rows(flow: Flow, snapshot: Snapshot, private: Callable[[str], str], progress: Progress) -> Iterator[str]:
    """As on the Results tab, a box's summary stands over the first of its pins."""
    summaries = {name: private(status.summary) for name, status in snapshot.boxes.items()}
    for done, row in enumerate(rows := flow.pin_rows()):
        progress(done / len(rows))
        inches = (max(_LEAST_INCHES, _ROW_INCHES / len(row)), _PINNED_INCHES)
        sections = (_pinned(pin, pinned_view(pin, snapshot), summaries.pop(pin.box, ""), inches) for pin in row)
        yield f'<div class="pins">{"".join(sections)}</div>'


def _pinned(pin: Pin, view: View | None, summary: str, inches: tuple[float, float]) -> str:
    body = "".join(_parts(replace(view, title=""), pin.chosen, inches)) if view else ""
    parts = (_paragraph(summary, "muted"), body or _paragraph("Nothing to show.", "muted"), _paragraph(pin.note))
    return f"<section><h2>{escape(heading(pin, view))}</h2>{''.join(parts)}</section>"


def _statement(name: str, flow: Flow) -> str:
    paths = {key.name: path for box, key, path in flow.paths(catalog_of(flow)) if box == name}
    files = {key: file.name if (file := PureWindowsPath(path)).suffix else "…" for key, path in paths.items()}
    spec = replace(flow.boxes[name], using={**flow.boxes[name].using, **files})
    if spec.run == "table":  # its rows are a source's like any other
        spec = replace(spec, using={key: value for key, value in spec.using.items() if key != "values"})
    streams = [stream for each in spec.wiring(catalog_of(flow)).values() for stream in each]
    settings = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in spec.using.items())
    settings = redacted(settings)  # the rest of an address is often a secret
    return spec.run + (f" on {', '.join(streams)}" if streams else "") + (f" ({settings})" if settings else "")


def _paragraph(text: str, style: str = "") -> str:
    return text and f'<p class="{style}">{escape(text)}</p>'


def _views(views: Iterable[View]) -> str:
    return f'<div class="views">{"".join(f"<div>{part}</div>" for view in views for part in _parts(view))}</div>'


def _parts(view: View, chosen: Sequence[str] = (), inches: tuple[float, float] | None = None) -> Iterator[str]:
    """Of the columns or keys that a view offers, it shows those `chosen`, or else the first few."""
    if isinstance(view, Scatter):
        yield _drawing(view, chosen if len(chosen) == 2 and set(chosen) <= set(view.columns) else (), inches)
    elif isinstance(view, Chart):
        yield _drawing(view.scaled(chosen), (), inches)
    elif isinstance(view, Curves | OverTime | RulePlot):
        yield _drawing(view, (), inches)
    elif isinstance(view, Profile):
        yield profile_table(view)
    elif isinstance(view, Network):
        if len(view.rows):
            drawing = _drawing(view.about(chosen) if chosen else view, (), inches)
            yield drawing if inches else f'<div class="wide">{drawing}</div>'
    elif isinstance(view, Ranking):
        yield _table(Table(view.title, view.table()))
    elif isinstance(view, ByKey):
        yield _table(Table(view.title, view.rows))
        keys = [(texts[0], own) for texts, own in zip(cell_texts(view.rows), view.views, strict=False)]
        for key, own in [it for it in keys if it[0] in chosen] or keys[:_KEYS]:
            yield from _parts(replace(own, title=key), (), inches)
    elif isinstance(view, Histogram):
        columns = [column for column in view.columns if column in chosen] or list(view.columns)
        yield from (_drawing(view, [column], inches) for column in columns[:_HISTOGRAMS])
    elif isinstance(view, Tree):
        yield _tree(view)
    elif isinstance(view, Confusion) and len(view.classes) < _COLUMNS:
        rows = (
            [name, *map("{:,}".format, counts)] for name, counts in zip(view.classes, view.counts.tolist(), strict=True)
        )
        names = ["actual ↓  predicted →", *view.classes, "(no prediction)"]
        yield _grid(view.title, "", names, [False] + [True] * (len(names) - 1), rows)
    elif isinstance(view, Confusion):
        yield _table(Table(view.title, view.table()))
    elif len(view.rows):
        yield _table(view)


def _drawing(view: Drawn, columns: Sequence[str], inches: tuple[float, float] | None) -> str:
    from workbench.sharing.drawings import draw

    svg = draw(view, "svg", columns, inches).decode()
    return svg[svg.index("<svg") :]


def _table(view: Table) -> str:
    shown, table, total = shown_part(view), view.rows, len(view.rows) + view.earlier
    cuts = []
    if view.lead is not None and len(shown) == view.latest < total:
        cuts.append(f"the last {len(shown):,} of {total:,} rows")
    elif view.lead is not None and view.latest < total:
        cuts.append(f"the first {len(shown):,} of the latest {view.latest:,} rows")
    elif len(shown) < total:
        cuts.append(f"the {'last' if view.output and view.lead is None else 'first'} {len(shown):,} of {total:,} rows")
    if table.num_columns > _COLUMNS:
        cuts.append(f"{_COLUMNS} of {table.num_columns:,} columns")
    rows = cell_texts(shown)
    return _grid(view.title, ", ".join(cuts), shown.schema.names, list(map(is_number, shown.schema.types)), rows)


def _tree(view: Tree) -> str:
    children, rows = view.children(), []
    cells = cell_texts(view.rows)
    ahead = [(node, 0) for node in reversed(children[-1])]
    while ahead:
        node, depth = ahead.pop()
        rows.append(["    " * depth + cells[node][0], *cells[node][1:]])
        ahead += [(child, depth + 1) for child in reversed(children[node])]
    return _grid(view.title, "", view.rows.schema.names, list(map(is_number, view.rows.schema.types)), rows)


def _grid(title: str, cut: str, names: Sequence[str], numeric: Sequence[bool], rows: Iterable[Sequence[str]]) -> str:
    styles = [' class="number"' if each else "" for each in numeric]

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}{at}>{escape(c)}</{tag}>' for at, c in zip(styles, cells, strict=True))}</tr>"

    body = "\n".join(line("td", row) for row in rows)
    return (
        f"<h3>{escape(title)} <small>{cut}</small></h3>"
        f'<div class="scroll"><table><thead>{line("th", names)}</thead><tbody>{body}</tbody></table></div>'
    )
