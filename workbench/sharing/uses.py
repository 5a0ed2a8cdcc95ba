"""What a flow uses of each source that has a file, and so the form in which an archive can hold it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.box.box import Box
from workbench.core.box.roles import ITS_TIME, ReadsFiles, as_role
from workbench.core.box.source import Source
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow
from workbench.core.flow.flow_file import to_json
from workbench.core.flow.needs import needs_of, results_of
from workbench.streams.databases.read_database import ReadDatabase
from workbench.streams.feeds.feed import Feed
from workbench.streams.files.paths import Paths
from workbench.streams.files.read_file import ReadFile
from workbench.streams.files.text_files import is_plain_text
from workbench.streams.reading.tables.headers import UP_TO
from workbench.streams.sequences.read_xml import ReadXml

READERS = (ReadFile, ReadXml, ReadDatabase, Feed)


class IncludedData(StrEnum):
    NONE = "none"
    SAMPLE = "sample"
    ALL = "all"


class Blanks(Enum):
    """Which of the columns that a flow does not use stay in an extract, without their values."""

    NONE = auto()
    NAMED = auto()
    ALL = auto()


@dataclass(frozen=True)
class SourceUse:
    """The `columns` whose values the flow uses, and those of the source's rejections."""

    box: Source[Any]
    columns: list[str]
    of_rejections: set[str]

    @property
    def schema(self) -> pa.Schema:
        return self.box.streams["rows"].schema

    @property
    def files(self) -> list[Path]:
        """Those with its rows."""
        return [it for it in as_role(self.box, ReadsFiles).reads if it != getattr(self.box, "names_file", None)]

    @property
    def unused(self) -> list[str]:
        used = set(self.columns)
        return [name for name in self.schema.names if name not in used]

    @property
    def is_example(self) -> bool:
        return isinstance(self.box, Feed)

    @property
    def is_whole(self) -> bool:
        """Its files are text that holds nothing but rows, all of which the flow uses, and lie in one folder."""
        if self.unused or self.setting("ignore") or self.setting("names_from"):
            return False
        if not all(map(is_plain_text, self.files)):
            return False
        if not self.is_example:
            paths = Paths(self.box.site.path(self.setting("path")))
            if paths.is_many and any(file.parent != paths.folder for file in self.files):
                return False
        has_more = self.setting("skip") not in (None, 0, "0") or self.setting("format") == "json"
        return not has_more and UP_TO.partition("{")[0] not in self.box.notes.get("layout", "")

    def setting(self, name: str) -> Any:
        given = getattr(self.box.params, name, None)
        return self.box.guesses.get(name) if given is None else given

    def kept(self, blanks: Blanks, flow: Flow) -> list[str]:
        """The columns of an extract. It needs one, to have rows at all."""
        kept = set(self.schema.names if blanks is Blanks.ALL else self.columns)
        if blanks is Blanks.NAMED:
            text = json.dumps(to_json(flow), ensure_ascii=False).casefold()
            kept |= {it for it in self.unused if json.dumps(it, ensure_ascii=False)[1:-1].casefold() in text}
        return [name for name in self.schema.names if name in kept] or self.schema.names[:1]


def uses_in(plan: Plan) -> dict[str, SourceUse]:
    needs, uses = needs_of(plan, results_of(plan)).outputs, {}
    for name, box in plan.boxes.items():
        if isinstance(box, READERS) and box.streams and all(it.is_file() for it in box.reads):
            own = [*getattr(box.params, "distinct", ()), getattr(box.params, "follow", None)]
            columns = [it for it in box.streams["rows"].schema.names if it in needs[name, "rows"] or it in own]
            uses[name] = SourceUse(box, columns, needs[name, "rejected"])
    return {name: use for name, use in uses.items() if use.files}


def differences(plan: Plan, other: Plan) -> Iterator[str]:
    """The boxes that would not work in the `other` as they do in the plan, since they would read or guess otherwise."""

    def ways(plan: Plan) -> dict[str, object]:
        needs = needs_of(plan, results_of(plan))

        def way(name: str, box: Box[Any]) -> object:
            given = {
                port: [(it, it.metadata or {}) for it in stream.schema if it.name in needs.outputs[name, port]]
                for port, stream in box.streams.items()
                if needs.outputs[name, port]
            }
            read = {port: needs.inputs[name, port] - {ITS_TIME} for port in box.site.inputs}
            return given, read, box.guesses if box.inputs else {}

        return {name: way(name, box) for name, box in plan.boxes.items() if box.streams or box.inputs}

    before, after = ways(plan), ways(other)
    yield from (name for name in plan.boxes if name not in other.boxes)
    yield from (name for name in after if after[name] != before.get(name, after[name]))
