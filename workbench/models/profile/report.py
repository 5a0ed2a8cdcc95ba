"""From a sketch and its review to a profile's table and pictures."""

from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import cell, count, shortened
from workbench.core.base.kernels import Floats, Ints
from workbench.core.box.profiles import Portrait, Profile
from workbench.core.rows.columns import ITEMS, as_text, is_number, is_time, type_name
from workbench.models.profile.remarks import Review, share_of
from workbench.models.profile.sketch import Sketch, as_numbers, is_ordered

TITLE = "Profile"
_MOST_RANGES, _MOST_VALUES = 24, 12
_TAIL = 0.01
"""The share of the rows at either end that a picture leaves out, if they would take up most of its width."""

_COLUMNS = {
    "column": pa.string(),
    "type": pa.string(),
    **dict.fromkeys(("rows", "missing", "distinct"), pa.int64()),
    **dict.fromkeys(("min", "median", "mean", "max"), pa.float64()),
    "commonest": pa.string(),
    "relevance": pa.float64(),
    "remarks": pa.string(),
}


def schema_for(profiled: pa.Schema) -> pa.Schema:
    has_dates = any(map(is_time, profiled.types))
    return pa.schema(_COLUMNS | (dict.fromkeys(("earliest", "latest"), pa.string()) if has_dates else {}))


def profile_of(sketch: Sketch, review: Review, box: str) -> Profile:
    """With a target, that comes first and the rest follow by relevance. Otherwise the columns keep their order."""
    lines = [_line(sketch, review, at) for at in range(len(sketch.columns))]
    lines.sort(key=lambda line: (line["column"] != review.target, -review.relevance.get(line["column"], -1)))
    rows = pa.RecordBatch.from_pylist(lines, schema_for(sketch.schema))
    portraits = tuple(_portrait(line, review) for line in lines)
    return Profile(TITLE, rows, is_result=True, portraits=portraits, box=box, target=review.target)


def size_in_words(sketch: Sketch) -> str:
    return f"{count(sketch.rows, 'row')} of {count(len(sketch.columns), 'column')}"


def stated_error(sketch: Sketch) -> str:
    """Empty if every figure is exact."""
    if all(column.is_exact for column in sketch.columns):
        return ""
    of_distinct, of_rows = sketch.errors()
    return (
        f"Where a column has over {sketch.size:,} different values, distinct is within {of_distinct:.1%}, and the "
        f"median and commonest are within {of_rows:.1%} of its rows."
    )


def _line(sketch: Sketch, review: Review, at: int) -> dict[str, Any]:
    field, column = sketch.schema.field(at), sketch.columns[at]
    (values, counts), filled = review.frequencies[field.name], sketch.rows - column.missing
    line = {
        "column": field.name,
        "type": type_name(field.type),
        "rows": sketch.rows,
        "missing": column.missing,
        "distinct": column.distinct if field.type == ITEMS else min(column.distinct, filled),
        "relevance": review.relevance.get(field.name),
        "remarks": " ".join(remark.words for remark in review.remarks[field.name]) or None,
    }
    if len(values):
        line["commonest"] = as_text(values.slice(int(counts.argmax()), 1))[0].as_py()
    if filled and is_number(field.type):
        line |= {"min": column.least, "mean": column.total / filled, "max": column.greatest}
        line["median"] = _median(as_numbers(values), counts) if len(values) else None
    if filled and is_time(field.type):
        line |= {"earliest": _spelt(column.least, field.type), "latest": _spelt(column.greatest, field.type)}
    return line


def _median(values: Floats, counts: Floats) -> float:
    below = np.cumsum(counts)
    lower, upper = np.searchsorted(below, below[-1] / 2, "left"), np.searchsorted(below, below[-1] / 2, "right")
    return float(values[lower] + values[upper]) / 2


def _spelt(number: float, column_type: pa.DataType) -> str:
    if is_number(column_type):
        return cell(float(f"{number:.4g}") if abs(number) < 1000 else round(number, 0))
    unit = "D" if pa.types.is_date(column_type) else "s"
    return np.datetime_as_string(np.array(int(number), "datetime64[us]"), unit).replace("T", " ")  # type: ignore[call-overload]


def _portrait(line: dict[str, Any], review: Review) -> Portrait:
    name, rows = line["column"], line["rows"]
    values, counts = review.frequencies[name]
    facts = [f"{line['distinct']:,} different"]
    if line["missing"]:
        facts.insert(0, f"{share_of(line['missing'], rows)} missing")
    if is_ranges := is_ordered(values.type) and len(values) > 0:
        is_real = ~np.isin(numbers := as_numbers(values), [it.value for it in review.markers[name] if it.is_sure])
        bars, labels = _ranges(numbers[is_real], counts[is_real], values.type)
        if is_time(values.type):
            facts.insert(0, f"{line['earliest'][:10]} to {line['latest'][:10]}")
        else:
            least, median, greatest = (_spelt(line[it], values.type) for it in ("min", "median", "max"))
            facts = [f"{least} to {greatest}", *facts[:-1], f"median {median}", facts[-1]]
    else:
        order = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        bars, labels = np.rint(counts[order]).astype(np.int64), values.take(order).to_pylist()
        if line["distinct"] > _MOST_VALUES and 2 * line["distinct"] > rows - line["missing"] and line["type"] != "list":
            labels = ["one value"] * len(labels)  # they are single rows' own, such as people's names
        elif len(bars) and counts.max() > counts.min():
            commonest = shortened(labels[0])
            facts.append(f'"{" ".join(commonest.split())}" in {share_of(min(bars[0], rows), rows)}')
    facts_line, remarks = " · ".join(facts), tuple(review.remarks[name])
    return Portrait(name, line["type"], facts_line, bars, tuple(labels), is_ranges, line["relevance"], remarks)


def _ranges(values: Floats, counts: Floats, column_type: pa.DataType) -> tuple[Ints, list[str]]:
    """Readings come in steps. Each range is a whole number of those, or else a smooth column would look like a comb."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], weights=counts, method="inverted_cdf")
    if len(values) <= _MOST_RANGES or high == low or 2 * (high - low) > values[-1] - values[0]:
        low, high = values[0], values[-1]
    if low == high:
        return np.rint([counts.sum()]).astype(np.int64), [_spelt(low, column_type)]
    is_inside = (low <= values) & (values <= high)
    values, counts = values[is_inside], counts[is_inside]
    step = max(float(np.quantile(np.diff(values), 0.25, method="lower")), (high - low) * 1e-9)
    steps = np.rint((values - low) / step)
    width = np.ceil((steps[-1] + 1) / int(np.clip(2 * np.sqrt(counts.sum()), 2, _MOST_RANGES)))
    bars = np.bincount((steps // width).astype(np.int64), counts)
    starts = low + step * width * np.arange(len(bars))
    ends = np.minimum(starts + step * (width - 1), high)
    labels = (dict.fromkeys(_spelt(float(it), column_type) for it in pair) for pair in zip(starts, ends, strict=True))
    return np.rint(bars).astype(np.int64), list(map(" to ".join, labels))
