"""The public face of a flow."""

import json
from collections.abc import Generator, Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from workbench import documents
from workbench.api import loading
from workbench.api.feeding import FedData, data_fault, source_of
from workbench.api.running import Results, TappedFlow
from workbench.core.base.errors import FlowError, Problem, suggest
from workbench.core.box.box import Catalog
from workbench.core.engine.engine import DEFAULT_BATCH_ROWS
from workbench.core.flow import flow_file
from workbench.core.flow.flow import BoxSpec, check_box_name
from workbench.plugins.bases import Aggregate, Classifier, Transform
from workbench.plugins.hosted import PluginBox

_Own = type[Transform] | type[Aggregate] | type[Classifier]
_On = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None


class Flow:
    """A flow to build, feed and run. The methods that change it return it, so that they can be chained.

    `source` is a flow file, the name of an example, or a flow as a dictionary, whose paths start from the current
    folder. `boxes` are classes of your own that it runs by name. Mistakes raise FlowError.
    """

    def __init__(self, source: str | Path | Mapping[str, Any] | None = None, *, boxes: Iterable[_Own] = ()) -> None:
        self._own: dict[str, type[PluginBox]] = {}
        self._fed: dict[str, FedData] = {}
        for box in boxes:
            self._adopt(box)
        empty = {"mmdl": flow_file.FORMAT_VERSION, "boxes": {}}
        self._flow = loading.load(empty if source is None else source, self._own)
        self._stranger = loading.stranger_in(source, self._flow)

    def __repr__(self) -> str:
        return f"<Flow: {', '.join(self._flow.boxes) or 'no boxes'}>"

    def add(self, name: str, box: str | _Own, /, on: _On = None, **using: Any) -> Self:
        """Add a box, by its name in the reference or by its class. `on` and `using` are as in a flow file."""
        check_box_name(name, list(self._flow.boxes))
        statement = {"run": box if isinstance(box, str) else self._adopt(box), "on": on, "using": using}
        document = {"mmdl": flow_file.FORMAT_VERSION, "boxes": {name: _as_json(name, statement)}}
        self._flow = self._flow.with_box(name, flow_file.from_json(document, self._flow.folder).boxes[name])
        return self

    def set(self, name: str, /, **using: Any) -> Self:
        """Change parameters of a box."""
        if name not in self._flow.boxes:
            raise FlowError(f'no box named "{name}"{suggest(name, self._flow.boxes)}')
        for key, value in _as_json(name, using).items():
            self._flow = self._flow.with_param(name, key, value)
        return self

    def feed(
        self,
        name: str,
        data: object,
        /,
        *,
        time: str | None = None,
        schema: pa.Schema | None = None,
        live: bool = False,
    ) -> Self:
        """Add a source of your own data, or put one in the place of the box of this name.

        `data` has the Arrow stream interface, as data frames do, or is a dictionary of columns, or is an iterable of
        rows as dictionaries or of frames. `time` names its time column. `schema` chooses its columns and their types.
        `live` says that its rows come when they will and may never end, so that no box waits for the last.
        """
        check_box_name(name, [other for other in self._flow.boxes if other != name])
        if schema is not None and not isinstance(schema, pa.Schema):
            raise FlowError(Problem(name, f"schema must be a pyarrow.Schema, not {type(schema).__name__}"))
        earlier = self._flow.boxes[name].using.get("time") if name in self._flow.boxes else None
        time = time or (earlier if isinstance(earlier, str) else None)
        self._flow = self._flow.with_box(name, BoxSpec(_feed_type(name), using={"time": time} if time else {}))
        self._fed[name] = FedData(data, schema, live=live)
        return self

    def run(
        self,
        *streams: str,
        k: int | None = None,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        keep_going: bool = False,
        checkpoint: str | Path | None = None,
    ) -> Results:
        """Run to the end, and return these streams, or by default the first output of each box that nothing reads.

        If a box fails, RunError is raised once the other branches have ended, unless it is to `keep_going`.
        With a `checkpoint` folder, it goes on from the last run there, and returns only the rows since.
        """
        return self._tapped(streams, k, batch_rows, checkpoint).collect(keep_going=keep_going)

    def stream(
        self,
        *streams: str,
        k: int | None = None,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        checkpoint: str | Path | None = None,
    ) -> Generator[tuple[str, pa.Table], None, None]:
        """As `run`, but yield the name of a stream and its next rows, as they come. Closing this stops the run."""
        yield from self._tapped(streams, k, batch_rows, checkpoint).follow()

    def save(self, path: str | Path) -> None:
        """Write a flow file, or MMDL text if its name ends in .mmdl. Its paths still lead to the same files."""
        for name in self._fed:
            raise FlowError(Problem(name, "is fed from Python, which a flow file cannot say"))
        documents.store(self._flow, Path(path), self._own)

    def _adopt(self, box: _Own) -> str:
        adapted = loading.adapted(box)
        if self._own.setdefault(adapted.name, adapted).code is not box:
            raise FlowError(f'this flow already has another class that is called "{adapted.name}"')
        return adapted.name

    def _catalog(self) -> Catalog:
        sources = {_feed_type(name): source_of(data) for name, data in self._fed.items()}
        return {**loading.catalog_for(self._flow, self._own), **sources}

    def _tapped(
        self, streams: Sequence[str], k: int | None, batch_rows: int, checkpoint: str | Path | None
    ) -> TappedFlow:
        flow, catalog = self._flow, self._catalog()
        for stream in streams:
            if not isinstance(stream, str):
                raise FlowError(f'a stream is named by text, such as "bayes" or "bayes.model", not by {stream!r}')
        read = {arrow.source for arrow in flow.arrows(catalog)}
        giving = [name for name, spec in flow.boxes.items() if spec.run in catalog and catalog[spec.run].outputs]
        streams = streams or [name for name in giving if name not in read]
        tapped = TappedFlow(flow, catalog, streams, k, batch_rows, self._stranger, checkpoint)
        for name, data in self._fed.items():
            try:
                data.prepare()
            except Exception as error:
                raise FlowError(Problem.of(name, data_fault(error))) from error
        return tapped


def run(
    flow: str | Path | Mapping[str, Any], *, k: int | None = None, checkpoint: str | Path | None = None
) -> dict[str, Any]:
    """Run a flow to its end, and return what `workbench run --report` would write.

    `flow` is a flow file, the name of an example, or a flow as a dictionary, whose paths start from the current
    folder. With a `checkpoint` folder, it goes on from the last run there. Raises FlowError if the flow is wrong, and
    RunError if the run fails.
    """
    loaded = loading.load(flow, {})
    catalog, stranger = loading.catalog_for(loaded, {}), loading.stranger_in(flow, loaded)
    return TappedFlow(loaded, catalog, (), k, DEFAULT_BATCH_ROWS, stranger, checkpoint).collect(keep_going=False).report


def _feed_type(name: str) -> str:
    return f"the data fed to {name}"


def _as_json(box: str, values: dict[str, Any]) -> dict[str, Any]:
    def plain(value: object) -> Any:
        if isinstance(value, PathLike):
            return fspath(value)
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"a flow cannot hold {type(value).__name__}")

    try:
        return json.loads(json.dumps(values, default=plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise FlowError(Problem(box, str(error))) from None
