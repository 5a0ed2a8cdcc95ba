"""Which part of an output that is added to came from the runs on one folder of checkpoints.

A run that starts afresh reads their input again, so it takes that part out first. If it cannot tell which part that is,
or whether its input is the same, it is refused.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.core.base.errors import BoxError, FlowError, Problem
from workbench.core.box.roles import Claim, Connects, ReadsFiles, Recovers, WritesFiles, as_role
from workbench.core.box.source import Source
from workbench.core.checkpoints.store import Head
from workbench.core.engine.node import Node


@dataclass
class Claims:
    """The claims of some runs, by their outputs, and the `extents` with which the last run closed those.

    The boxes that are `in_doubt` may have added to their outputs, but there is no record of what.
    """

    by_output: dict[str, Claim] = field(default_factory=dict)
    extents: dict[str, int] = field(default_factory=dict)
    in_doubt: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, head: Head | None, extents: Mapping[str, int], boxes: Mapping[str, Any]) -> "Claims":
        """`boxes` are those of the flow's outline now. Without a `head`, every checkpoint is damaged."""
        if head is None:
            return cls(in_doubt=set(boxes))
        claims = {name: entry.claim for name, entry in head.boxes.items() if entry.claim}
        paths = [{name: it["using"].get("path") for name, it in each.items()} for each in (boxes, head.flow["boxes"])]
        return cls(
            {claim.output: claim for claim in claims.values()},
            {claim.output: extents[name] for name, claim in claims.items() if name in extents},
            {name for name, _ in paths[0].items() & paths[1].items() if name in head.boxes and name not in claims},
        )

    def renew(self, node: Node) -> Claim | None:
        """The claim of a box that is about to open, if it adds to an output."""
        box = as_role(node.box, Recovers)
        if (extent := box.extent()) is None:
            return None
        beginnings = [source.beginning() for source in _sources(node)]
        known = self._known(node, output := _output_of(node), extent)
        if known is None or extent == box.empty_extent:
            known = Claim(output, extent, beginnings)
        elif not all(known.beginnings):  # an input had no rows yet
            known = known._replace(beginnings=beginnings)
        self.by_output[output] = known
        self.extents.pop(output, None)
        self.in_doubt.discard(node.name)
        return known

    def take_back(self, nodes: Iterable[Node], renewed: "Claims") -> None:
        """For the claims of runs that are being discarded. Raises FlowError. A refusal comes before any change."""
        starts = [(node, self._start_for(node)) for node in nodes]
        for node, start in starts:
            box = as_role(node.box, Recovers)
            if start is not None and box.recovery and (claim := box.recovery.claim):
                try:
                    box.take_back(start)
                except BoxError as error:
                    raise FlowError(Problem.of(node.name, error)) from error
                renewed.by_output[claim.output] = claim = claim._replace(start=box.extent())
                box.recovery = box.recovery._replace(claim=claim)

    def _known(self, node: Node, output: str, extent: int) -> Claim | None:
        claim = self.by_output.get(output)
        if claim is None:
            return Claim(output, None, [[]]) if node.name in self.in_doubt else None
        if claim.start is not None and extent <= claim.start:
            return claim._replace(start=extent)
        return claim if self.extents.get(output, extent) == extent else claim._replace(start=None)

    def _start_for(self, node: Node) -> int | None:
        """None if the rows stay, because they will not come again."""
        box, sources = as_role(node.box, Recovers), _sources(node)
        if box.recovery is None or (now := box.recovery.claim) is None or now.start is None:
            return None
        if (then := self._known(node, now.output, now.start)) is None:
            return None
        if now.start in (then.start, box.empty_extent):
            return now.start
        if not all(now.beginnings):
            return None
        is_same = len(then.beginnings) == len(sources) and all(map(_is_same, then.beginnings, now.beginnings))
        if is_same and then.start is not None:
            return then.start
        if then.start is not None and not any(as_role(source, ReadsFiles).reads for source in sources):
            return None  # a generator with other parameters
        why = "there is no telling which they are" if then.start is None else "the input now begins differently"
        raise FlowError(
            Problem(
                node.name,
                f"earlier runs have added rows to {now.output}, and {why}, so starting afresh might double or lose "
                "some. To write them all anew, move the output away; to add to it, delete the folder of checkpoints",
                "path",
            )
        )


def _sources(node: Node) -> list[Source[Any]]:
    return [it.box for it in sorted(node.edges.ancestors, key=lambda it: it.name) if isinstance(it.box, Source)]


def _output_of(node: Node) -> str:
    """Its name from the flow's folder, which may be moved."""
    writer = as_role(node.box, WritesFiles)
    if not writer.writes:
        return as_role(node.box, Connects).uses[-1].removeprefix("writes ")
    path = os.path.relpath(writer.writes[0], node.box.site.folder)
    return path if writer.table is None else f'table "{writer.table}" of {path}'


def _is_same(then: list[str], now: list[str]) -> bool:
    """Whether two beginnings are those of one input, in which a few rows may have been corrected."""
    pairs = list(zip(then, now, strict=False))
    alike = [one for one, other in pairs if one == other]
    return bool(pairs) and (len(alike) == len(pairs) or 2 * len(set(alike)) > len(pairs))
