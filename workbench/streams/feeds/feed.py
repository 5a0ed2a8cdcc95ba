"""What the boxes that read from the network share."""

import datetime
import json
from typing import Literal, TypeVar

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Site
from workbench.core.box.pacing import PacedParams, seconds_param, worker_param
from workbench.core.box.params import param
from workbench.core.box.roles import ReadsFiles
from workbench.core.box.views import Table
from workbench.streams.files.paths import Paths
from workbench.streams.files.text_files import TextFiles
from workbench.streams.reading.tables.layout import Job, Layout, Parsed
from workbench.streams.sources import loose_json
from workbench.streams.sources.channel import Channel
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.listener import Listener
from workbench.streams.sources.options import LiveOptions
from workbench.streams.sources.pieces import Piece


class FeedParams(LiveOptions):
    format: Literal["csv", "jsonl", "json", "baskets", "arff", "log"] | None = param(
        None, "How rows are written.", null="guess"
    )
    example: str | None = param(
        None,
        "A file of rows like those to come. With it, the columns are known before the run.",
        null="learn from the first rows",
        role="input file",
    )
    fields: Literal["all", "the first"] = param(
        "all",
        "Whether bare values, a wildcard's topics and later fields of JSON are kept, or only the first rows' columns.",
        rare=True,
    )
    seconds: float | None = seconds_param()
    worker: str | None = worker_param()


P = TypeVar("P", bound=FeedParams)


class Feed(ReadsFiles, Listener[P]):
    family = "Feeds"
    live = pushes = is_networked = True
    is_mixed = False
    """Senders of several kinds are to be expected, so a bare word among JSON is a row rather than a mistake."""

    def __init__(self, params: P, site: Site) -> None:
        # A message is a row, whatever it holds.
        params = params.model_copy(update={"records": params.records or "none"})
        super().__init__(params, site)
        self.endless = params.seconds is None
        self._pacing = PacedParams(seconds=params.seconds)
        self._example: TextFiles | None = None
        if params.example is not None and not self.has_saved_columns:
            try:
                self.reads = Paths(site.path(params.example)).existing()[:1]
                self._example = TextFiles(self.reads[0], params, self.calendar(datetime.date.today()), params.format)
                self._example.fit({"": self.reads[0]}, site)
            except BoxError as error:
                raise BoxError(str(error), "example" if error.field == "path" else error.field) from None
            self.announce_layout(self._example.layout, self._example.findings, self.reads[0].name)

    @property
    def pacing(self) -> PacedParams:
        return self._pacing

    def preview(self) -> list[Table]:
        if self._example is None:
            return []
        return self.preview_of(job for job, _ in self._example.jobs(self.reads[0], "", start_only=True))

    def open(self) -> None:
        super().open()
        self.listen(self.pump, self._example.layout if self._example else None, self.params.format)

    def to_guess_from(self, channel: Channel, first: Piece) -> Channel:
        params = self.params
        if params.fields == "all" and (sample := loose_json.sample_for(first, channel, params, params.format)):
            (channel := Channel(channel.name, params, is_live=True, of_many=True)).gather(sample)
        return channel

    def is_loose(self, layout: Layout) -> bool:
        return self.params.fields == "all" and loose_json.is_loose(layout)

    def parse(self, job: Job) -> Parsed:
        is_loose = self._additions is not None and self._additions.is_loose
        return loose_json.parse_loosely(job, is_mixed=self.is_mixed) if is_loose else job()

    def pump(self, inbox: Inbox) -> None:
        """Fill the inbox until it is closing. This runs on a thread of its own."""
        raise NotImplementedError


def as_lines(message: bytes) -> bytes:
    """A message holds whole rows. JSON in it may be spread over lines, or be an array of objects."""
    body = message.strip()
    if (body.startswith(b"{") and b"\n" in body) or (body.startswith(b"[") and body[1:].lstrip().startswith(b"{")):
        try:
            value = json.loads(body)
            return "".join(f"{json.dumps(row)}\n" for row in (value if isinstance(value, list) else [value])).encode()
        except (ValueError, RecursionError):
            pass
    return message if not message or message.endswith(b"\n") else message + b"\n"
