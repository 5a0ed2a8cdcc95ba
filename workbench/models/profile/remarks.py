"""What in a table would mislead a model, each with the change that would mend it."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import cell, listing
from workbench.core.box.by import may_be_key
from workbench.core.box.profiles import Mend, Remark
from workbench.core.rows.columns import ITEMS, is_number, is_time
from workbench.models.identifiers import ENOUGH, REPEATS, identifies, is_free_text, is_named_like_identifier
from workbench.models.profile.markers import Marker, markers_in
from workbench.models.profile.relevance import Coded, explained, relevance
from workbench.models.profile.sketch import Sketch, as_numbers
from workbench.models.profile.totals import Total, totals_among

_GIVES_AWAY_CLASS, _GIVES_AWAY_AMOUNT = 0.99, 0.998
_DRIFT = 0.25
"""The share of a column's variation that the quarter of the rows in which it stands must explain."""
_FEWEST_ROWS, _FEWEST_FOR_DRIFT = 20, 100
_QUARTERS = ("first", "second", "third", "last")


def share_of(part: float, whole: float) -> str:
    """A percentage that never rounds a few to none, or nearly all to all."""
    share = part / whole
    return "under 0.1%" if share < 0.001 else "over 99.9%" if 0.999 < share < 1 else f"{round(100 * share, 1):g}%"


class Review:
    """The `remarks` on each column of a sketch, and its `relevance` to any target.

    `sample` is the sketch's with its `markers` missing, since they would hide totals and feign relevance.
    """

    def __init__(self, sketch: Sketch, target: str | None) -> None:
        self.target, self._sketch, self.names = target, sketch, sketch.schema.names
        self.frequencies = {name: sketch.frequencies(at) for at, name in enumerate(self.names)}
        self.markers = {name: self._markers(name) for name in self.names}
        self.sample = {name: self._unmarked(name) for name in self.names}
        self.coded = {name: Coded(values) for name, values in self.sample.items() if _has_values_to_compare(values)}
        self.relevance: dict[str, float] = {}
        if target is not None and target in self.coded and self.coded[target].distinct > 1:
            others = (name for name in self.coded if name != target)
            self.relevance = {name: relevance(self.coded[name], self.coded[target]) for name in others}
        self.remarks: dict[str, list[Remark]] = defaultdict(list)
        for name, remark in (*self._on_markers(), *self._on_uses(), *self._on_totals()):
            self.remarks[name].append(remark)
        is_sorted = target is not None and target in self.coded and _is_in_runs(self.coded[target])
        if target is not None and is_sorted:
            self.remarks[target].append(Remark("sorted", "The rows are sorted by it, so test a model on a split."))
        for name in self.coded:
            if not self.has(name, "identifier", "code", "constant"):
                drift = None if is_sorted else self._on_drift(name)
                self.remarks[name] += filter(None, [self._on_giving_away(name), drift])

    def has(self, column: str, *kinds: str) -> bool:
        return any(remark.kind in kinds for remark in self.remarks[column])

    def _markers(self, name: str) -> list[Marker]:
        values, counts = self.frequencies[name]
        if not is_number(values.type) or not len(values):
            return []
        found = markers_in(as_numbers(values), counts)
        return [it for it in found if it.rows > counts.min() or self._sketch.columns[self.names.index(name)].is_exact]

    def _unmarked(self, name: str) -> pa.Array:
        values, sure = self._sketch.sample.column(name), [it.value for it in self.markers[name] if it.is_sure]
        if not sure:
            return values
        return pc.if_else(pa.array(np.isin(as_numbers(values), sure)), pa.scalar(None, values.type), values)

    def _on_markers(self) -> Iterator[tuple[str, Remark]]:
        """A marker that is sure in several columns is mended in them all at once."""
        sure_in = defaultdict(list)
        for name, markers in self.markers.items():
            for marker in (it for it in markers if it.is_sure):
                sure_in[marker.value].append(name)
        for name, markers in self.markers.items():
            for value, rows, is_sure in markers:
                spelt, share = f"{value:.15g}", share_of(rows, self._sketch.rows)
                words = f"{spelt} {'seems to' if is_sure else 'may'} mean missing, in {share} of the rows."
                mend = Mend("missing", tuple(sure_in[value]) if is_sure else (name,), spelt, is_sure)
                yield name, Remark("marker", words, mend)

    def _on_uses(self) -> Iterator[tuple[str, Remark]]:
        """Columns that tell a model nothing, or that hold names which it would take for amounts."""
        rows = self._sketch.rows
        for field, column in zip(self._sketch.schema, self._sketch.columns, strict=True):
            name, values = field.name, self.sample[field.name]
            leave_out = None if name == self.target else Mend("ignore", (name,), is_sure=True)
            if rows < 2 or is_time(field.type) or field.type == ITEMS:
                continue
            if column.missing == rows:
                yield name, Remark("constant", "Has no values.", leave_out)
            elif column.distinct == 1 and not column.missing:
                yield name, Remark("constant", "Never changes.", leave_out)
            elif self._identifies(name, values):
                yield name, Remark("identifier", "Identifies rows, so it teaches a model nothing.", leave_out)
            elif is_number(field.type) and may_be_key(field) and column.distinct > 2 and _are_whole(values):
                yield name, Remark("code", "Seems to be a code, not an amount.", Mend("text", (name,)))

    def _identifies(self, name: str, values: pa.Array) -> bool:
        """The rows of a sample are too far apart to show that a column counts up, but its range shows that."""
        column = self._sketch.columns[self.names.index(name)]
        filled = self._sketch.rows - column.missing
        if column.distinct < (1 - REPEATS - (0 if column.is_exact else self._sketch.errors()[0])) * filled:
            return False
        if identifies(name, values.drop_null()[:ENOUGH]):
            return True
        is_dense = is_number(values.type) and column.greatest - column.least < 2 * filled
        return is_dense and (filled >= _FEWEST_FOR_DRIFT or is_named_like_identifier(name)) and _are_whole(values)

    def _on_totals(self) -> Iterator[tuple[str, Remark]]:
        amounts = {name: as_numbers(it) for name, it in self.sample.items() if is_number(it.type)}
        for total in totals_among(amounts):
            if len(total.parts) > 1:
                yield from self._on_total(total)
            elif self.target not in (total.column, *total.parts):
                words = f"The same as {listing(total.parts)}."
                yield total.column, Remark("total", words, Mend("ignore", (total.column,)))

    def _on_total(self, total: Total) -> Iterator[tuple[str, Remark]]:
        column, parts, is_product = total
        sign = " * " if is_product else " + "
        formula = sign.join(parts if len(parts) <= 6 else [*parts[:5], "…"])
        if column == self.target:
            mend = Mend("ignore", parts, is_sure=True)
            yield from ((part, Remark("leak", f"Gives the target away, which is {formula}.", mend)) for part in parts)
        elif self.target in parts:
            words = f"Gives the target away, being {formula}."
            yield column, Remark("leak", words, Mend("ignore", (column,), is_sure=True))
        else:
            yield column, Remark("total", f"A total: {formula}.", Mend("ignore", (column,)))

    def _on_giving_away(self, name: str) -> Remark | None:
        if self.target is None or name not in self.relevance or self.has(name, "leak"):
            return None
        column, target = self.coded[name], self.coded[self.target]
        least = _GIVES_AWAY_AMOUNT if target.is_amounts else _GIVES_AWAY_CLASS
        if self.relevance[name] < least or target.is_known.sum() < _FEWEST_ROWS:
            return None
        if relevance(target, column) >= least and not self._both_follow_the_rows(column, target):
            return Remark("copy", "A copy of the target.", Mend("ignore", (name,), is_sure=True))
        if is_time(self.sample[name].type):
            return None
        return Remark("leak", "Settles the target by itself. Is it known beforehand?", Mend("ignore", (name,)))

    def _both_follow_the_rows(self, *columns: Coded) -> bool:
        """Any two columns that only rise have the same ranks."""
        steps = [np.diff(it.codes[it.is_known]) for it in columns if it.is_amounts]
        return len(steps) == 2 and all((it >= 0).all() or (it <= 0).all() for it in steps)

    def _on_drift(self, name: str) -> Remark | None:
        values, column = self.sample[name], self.coded[name]
        if column.is_known.sum() < _FEWEST_FOR_DRIFT or is_time(values.type):
            return None
        quarter = np.arange(len(values)) * 4 // len(values)
        if explained(quarter, column) < _DRIFT:
            return None
        parts = {word: values.filter(pa.array(quarter == at)).drop_null() for at, word in enumerate(_QUARTERS)}
        usual = {word: _usual(part, column.is_amounts) for word, part in parts.items() if len(part)}
        ends = [next(iter(usual)), next(reversed(usual))]
        if column.is_amounts or usual[ends[0]] == usual[ends[1]]:
            ends = sorted({min(usual, key=usual.__getitem__), max(usual, key=usual.__getitem__)}, key=_QUARTERS.index)
        words = "Drifts along the rows."
        if len({usual[end] for end in ends}) == 2:
            early, late = (cell(usual[end])[:30] for end in ends)
            how = "about" if column.is_amounts else "mostly"
            words = f"Drifts: {how} {early} in the {ends[0]} quarter of the rows, {late} in the {ends[1]}."
        return Remark("drift", words, Mend("reset" if name == self.target else "ignore", (name,)))


def _has_values_to_compare(values: pa.Array) -> bool:
    """Lists and free text do not."""
    first = values.drop_null()[:ENOUGH]
    return values.type != ITEMS and not (values.type == pa.string() and len(first) and is_free_text(first))


def _is_in_runs(column: Coded) -> bool:
    """Whether like values stand together, in a few long runs each. Amounts must never turn back."""
    steps = np.diff(column.codes[column.is_known])
    if column.distinct < 2 or len(steps) < _FEWEST_ROWS:
        return False
    if column.is_amounts:
        return bool((steps >= 0).all() or (steps <= 0).all())
    return bool(np.count_nonzero(steps) < min(3 * column.distinct, len(steps) * (1 - _commonest_share(column)) / 4))


def _commonest_share(column: Coded) -> float:
    return float(np.bincount(column.codes[column.is_known]).max() / column.is_known.sum())


def _are_whole(values: pa.Array) -> bool:
    numbers = as_numbers(values.drop_null())
    return bool((numbers == np.rint(numbers)).all())


def _usual(values: pa.Array, is_amounts: bool) -> float | str:
    if is_amounts:
        middle = float(np.quantile(as_numbers(values), 0.5, method="nearest"))
        return float(f"{middle:.3g}") if abs(middle) < 100 else round(middle, 0)
    different, counts = pc.value_counts(values).flatten()
    return different[int(np.argmax(counts))].as_py()
