"""Every worker compiles the whole flow, but a source is built only where its data is. Elsewhere it is described."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from workbench.core.box.box import Box, Site
from workbench.core.box.pacing import PacedParams
from workbench.core.box.params import Params
from workbench.core.box.roles import Connects, ReadsFiles, as_role
from workbench.core.box.source import Source
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import is_time


class SourceDescription(NamedTuple):
    """What other workers know of a source.

    Its `streams` are empty until it knows its columns, and for ever if it `is_silent`.
    """

    streams: dict[str, Stream]
    facts: dict[str, Any]
    pacing: dict[str, Any]
    can_wait: bool
    can_replay: bool
    beginning: list[str]
    in_order: list[str]
    """The columns of dates that are known to be in order."""
    is_silent: bool = False

    @classmethod
    def of(cls, source: Source[Any], *, with_beginning: bool = False, is_silent: bool = False) -> "SourceDescription":
        connection = as_role(source, Connects)
        facts = {
            "live": source.live,
            "endless": source.endless,
            "pushes": source.pushes,
            "is_networked": connection.is_networked,
            "uses": connection.uses,
            "reads": as_role(source, ReadsFiles).reads,
        }
        pacing = {name: getattr(source.pacing, name) for name in PacedParams.model_fields}
        beginning = source.beginning() if with_beginning else []
        streams, first = dict(source.streams), source.streams.get(source.outputs[0].name)
        columns = first.schema if first is not None and not (source.live or source.endless) else []
        in_order = [column.name for column in columns if is_time(column.type) and source.is_in_order(column.name)]
        return cls(streams, facts, pacing, source.can_wait, source.can_replay, beginning, in_order, is_silent)


class RemoteSource(ReadsFiles, Connects, Source[Params]):
    def __init__(self, kind: type[Box[Any]], params: Params, site: Site, description: SourceDescription) -> None:
        super().__init__(params, site)
        vars(self).update(description.facts, name=kind.name, outputs=kind.outputs)
        self.streams, self._description = dict(description.streams), description

    @property
    def pacing(self) -> PacedParams:
        return PacedParams.model_construct(**self._description.pacing)

    @property
    def can_wait(self) -> bool:
        return self._description.can_wait

    @property
    def can_replay(self) -> bool:
        return self._description.can_replay

    def beginning(self) -> list[str]:
        return self._description.beginning

    def is_in_order(self, column: str) -> bool:
        return column in self._description.in_order

    def retune(self, fresh: Self) -> None:
        self._description = fresh._description
        super().retune(fresh)

    def would_read(self, path: Path) -> bool:
        """The source's own worker checks that."""
        return False


class BoxFactory:
    """Builds boxes for the compiler, with a `RemoteSource` for each source that is `elsewhere`."""

    def __init__(self) -> None:
        self.elsewhere: dict[str, SourceDescription] = {}

    def __call__(self, kind: type[Box[Any]], params: Params, site: Site) -> Box[Any]:
        description = self.elsewhere.get(site.name) if issubclass(kind, Source) else None
        return kind(params, site) if description is None else RemoteSource(kind, params, site, description)
