"""Learners that go by keys."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Annotated, Any, cast

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.box.keyed import Keyed
from workbench.core.box.per_key import PerKey
from workbench.core.box.roles import NumbersRows
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.keys import Keys
from workbench.core.rows.tail import RowTail
from workbench.models.classify.late_labels import Matcher
from workbench.models.classify.lessons import between_resets
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.wiring import Wiring


@stateful("learner for each key")
class KeyedLearner(NumbersRows, Keyed):
    """Labels need not say whose they are, so they are matched before the rows are dealt out."""

    _matcher: Annotated[Matcher | None, Field("matcher")]
    _unchecked: Annotated[RowTail, Field("unchecked")]

    def __init__(self, params: PredictorParams, site: Site) -> None:
        if params.save:
            raise BoxError("a model file holds one model, so save cannot go with by; filter one key to save", "save")
        self._matcher, self._target, order = None, "", None
        if labels := site.inputs.get("labels"):
            key = [*params.key, *(it for it in params.by or () if params.key and it in labels.schema.names)]
            wiring = Wiring(params.model_copy(update={"key": key}), site, is_numeric=False)
            self._matcher, self._target, order = cast(Matcher, wiring.late_labels()), wiring.target, wiring.order()
        super().__init__(params, site)
        self.numbering_port, self.renumbers = "classify" if "classify" in site.inputs else "learn", bool(labels)
        self._unchecked = RowTail(self.streams["predictions"].schema)
        if order:
            self.order = order
            if carried := self.pattern.predictions.carried.names:
                self.columns_passed = {(output, "learn"): carried for output in ("predictions", "checked")}
            self.streams["predictions"] = replace(self.streams["predictions"], scored_as=f"{site.name}.checked")

    @after_restore
    def _check_matches(self) -> None:
        if matcher := self._matcher:
            insist(self._unchecked.first <= max(matcher.oldest, 0), "unchecked")
            insist(self._unchecked.stop == matcher.position, "unchecked")

    def dealt_inputs(self) -> dict[str, Stream]:
        return {port: it for port, it in self.site.inputs.items() if port in ("learn", "classify")}

    def own_site(self, dealt: dict[str, Stream]) -> Site:
        """With labels wired, a key's box learns the rows that have been matched, and classifies all as they come."""
        site = self.site
        if not self._matcher:
            return replace(site, inputs={**site.inputs, **dealt})
        rows, target = dealt["learn"], site.inputs["labels"].schema.field(self._target)
        matched = replace(rows, schema=pa.schema([*(it for it in rows.schema if it.name != target.name), target]))
        inputs = {"learn": matched, "classify": rows}
        return replace(site, inputs=inputs, sources=dict.fromkeys(inputs, site.sources["learn"]))

    def own_params(self) -> Any:
        if not self._matcher:
            return self.params
        ignore = [*self.params.ignore, *(it for it in self.params.key if it not in (self.params.columns or ()))]
        return self.params.model_copy(update={"key": [], "ignore": ignore, "target": self._target, "order": "row"})

    def open(self) -> None:
        super().open()
        if self._matcher:
            load_kernels(Matcher.__module__)

    def process(self, arrived: Batches) -> Iterator[Batches]:
        return self._match(arrived, self._matcher) if self._matcher else self.deal(arrived)

    def held_from(self, output: str) -> int | None:
        if self._matcher:
            return self._matcher.position + (output in ("predictions", "probabilities"))
        return super().held_from(output) if output == "model" else None

    def state_bytes(self) -> int:
        return super().state_bytes() + (self._matcher.nbytes + self._unchecked.nbytes if self._matcher else 0)

    def _match(self, arrived: Batches, matcher: Matcher) -> Iterator[Batches]:
        inputs = self.site.inputs
        rows, labels = (arrived.get(port) or Batch.none_of(inputs[port]) for port in ("learn", "labels"))
        self._unchecked.forget(matcher.oldest)
        taught, asked, _ = matcher.add(rows, labels)
        self.notes["matched"] = matcher.note
        asked = replace(asked, source_row=rows.position) if self.order.by == "row" else asked
        for made in self.deal({"learn": taught, "classify": asked}):
            if "predictions" in made:
                self._unchecked.append(made["predictions"].rows)
            yield made
        if len(taught):
            yield {"checked": self.pattern.checked(self._unchecked.take(matcher.paired), taught)}


class LearnerPerKey(KeyedLearner, PerKey):
    """A reset is for the key that it names, or for all if it lacks the key columns."""

    def process(self, arrived: Batches) -> Iterator[Batches]:
        for rows, resets in between_resets(arrived):
            yield from super().process(rows)
            if resets is not None:
                yield from self.each(_restart, dict.fromkeys(self._slots_in(resets), resets.last_position))

    def _slots_in(self, resets: Batch) -> list[int]:
        names, codes = self.slots.names, Keys(nulls_match=True)
        if not set(names) <= set(resets.rows.schema.names):
            return list(range(len(self.slots)))
        return np.flatnonzero(
            np.isin(codes.encode(self.slots.values, names), codes.encode(resets.rows, names))
        ).tolist()


def _restart(box: Any, row: int) -> Generator[None, None, None]:
    yield
    box.restart(row)
