"""What the sources that may be live share: the inbox and its log, heartbeats, and the columns that they add."""

import datetime
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, size
from workbench.core.base.state import after_restore, insist
from workbench.core.box.box import Batches, Ending, Site
from workbench.core.box.roles import Connects, NoticesRemoval, is_down
from workbench.core.rows.columns import text_scalar
from workbench.streams.reading.tables.layout import Job, Layout, Parsed
from workbench.streams.reading.values.infer import Findings
from workbench.streams.sources.additions import Additions
from workbench.streams.sources.channel import Channel
from workbench.streams.sources.deliveries import Delivery, taken
from workbench.streams.sources.inbox import HEARTBEAT_SECONDS, Inbox
from workbench.streams.sources.live import Live
from workbench.streams.sources.log import Log
from workbench.streams.sources.options import LiveOptions
from workbench.streams.sources.pieces import HANG_UP, Piece
from workbench.streams.sources.reader import Reader

P = TypeVar("P", bound=LiveOptions)


class Listener(Connects, NoticesRemoval, Reader[P]):
    """A live subclass calls `listen` when it opens."""

    has_own_past = False
    """The source can ask for rows again from its `places`, so it needs no log."""

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        self.log: Log | None = None
        self._additions: Additions | None = None
        self._loaded_at = self._beats_at = 0.0
        self._has_started = self._has_new_readers = False
        self._asked_at = 0
        """Where the log had been read to at the last checkpoint."""

    def listen(
        self,
        pump: Callable[[Inbox], None],
        layout: Layout | None,
        format: str | None,
        *,
        first: str | None = None,
        is_pipe: bool = False,
        places: Mapping[Any, Any] | None = None,
    ) -> None:
        """Without a layout, it is guessed from the first rows to come."""

        def guess(channel: Channel, piece: Piece) -> Layout:
            guessed = self.to_guess_from(channel, piece).guess(self.calendar(datetime.date.today()), format)
            self.announce_layout(guessed, guessed.findings, channel.name)
            self._has_new_readers = room is not None
            return guessed

        room = self.recovery.log if self.recovery else None
        if room is not None and self.is_logged:
            self.log = Log(room.folder, room.quota)
        inbox = Inbox(pump, self.wake, self.log)
        self._live = Live(inbox, self.params, guess, self.parse, self.notes, layout, first=first, is_pipe=is_pipe)
        self._live.places |= places or {}
        if self.log is not None:
            self._live.logged_to = self.log.end if room and room.is_afresh else self.log.start
        if not self.is_resuming:
            self._start_listening()

    def to_guess_from(self, channel: Channel, first: Piece) -> Channel:
        return channel

    def is_loose(self, layout: Layout) -> bool:
        """Whether `parse` ends the rows with their other fields."""
        return False

    def parse(self, job: Job) -> Parsed:
        return job()

    def columns_from(self, origins: pa.Array) -> dict[str, pa.Array]:
        """Columns to put first, made from each row's file, client or topic."""
        return {}

    def announce_layout(self, layout: Layout, findings: Findings, source: str) -> None:
        self._additions = Additions(layout.schema, self.params, self.columns_from, is_loose=self.is_loose(layout))
        self.announce(self._additions.schema, findings, source)
        self.streams["rows"] = self._additions.described(self.streams["rows"])

    @property
    def is_resuming(self) -> bool:
        return self.recovery is not None and self.recovery.is_resuming

    @property
    def has_saved_columns(self) -> bool:
        """Whether it is live and will resume. It then waits for the columns that its checkpoint has."""
        return self.live and bool(self.site.occasion.kept.get(self.site.name))

    @property
    def can_replay(self) -> bool:
        return not self.live or self.has_own_past or self.is_logged

    @property
    def is_logged(self) -> bool:
        return self.live and not self.has_own_past and bool(self.recovery and self.recovery.log)

    @property
    def places(self) -> dict[Any, Any]:
        """Where a pump is to go on from. The subclass that has the pump declares them."""
        return self._live.places if self._live else {}

    @places.setter
    def places(self, places: dict[Any, Any]) -> None:
        if self._live is not None:
            self._live.places = places

    @after_restore
    def _take_up_columns(self) -> None:
        if self._live is not None and (layout := self._live.layout) is not None:
            before = self.streams.get("rows")
            self.announce_layout(layout, layout.findings, self.site.name)
            if before is not None and before.schema != self.streams["rows"].schema:
                raise BoxError("its columns are not of the types that they were")
        parsed = self._additions.parsed if self._additions else None
        insist([it == parsed for it in self._live.schemas()] if self._live else True, "live")
        if self.loaded:
            insist(parsed is not None and self.loaded[0].fits(self.streams["rows"]), "waiting")
        self.notes |= self._layout_notes  # the saved ones may count fewer files

    def go_on(self) -> None:
        if self._live is not None:
            self._start_listening()

    def _start_listening(self) -> None:
        def on_loss() -> None:
            self.notes["log"] = "Part of its log is missing or damaged, so some rows are lost."

        assert self._live is not None
        inbox, self._asked_at, self._has_started = self._live.inbox, self._live.logged_to, True
        if self.log is not None:
            inbox.replay(self.log.open(self._live.logged_to, on_loss))
        if (self.is_resuming and not self.has_own_past) or inbox.replayed:
            inbox.add(Piece(HANG_UP, b""))
        inbox.start()

    def when_saved(self) -> Callable[[], None]:
        if self._live is None or self.log is None:
            return super().when_saved()
        self._asked_at = self._live.logged_to
        return partial(self.log.trim, self._asked_at)

    def ready_at(self, now: float) -> float:
        assert self._live is not None
        inbox, until_beat = self._live.inbox, math.inf
        if self.gives_heartbeats and self.params.clock and self.streams:
            if (moment := time.perf_counter()) >= self._beats_at:
                self._beats_at = moment + HEARTBEAT_SECONDS
                if not is_down(self.link):
                    inbox.beat()
            until_beat = self._beats_at - moment
        if inbox.is_log_full and self.log is not None:
            self.notes["log full"] = (
                f"Held senders back until a checkpoint, to keep its log within {size(self.log.quota)}."
            )
        if self.is_drained:
            self._loaded_at = max(0.0, now + min(self._live.wait(), until_beat))
        return self._loaded_at

    @property
    def replays_from(self) -> int:
        return piece.stamp if self._live and (piece := self._live.inbox.replayed) else 0

    @property
    def is_spent(self) -> bool:
        return self._live is not None and self.is_drained and self._live.has_ended

    def read(self, limit: int) -> Batches | None:
        """Boxes that have just been built are saved before their first row, so that a replay can take that back."""
        assert self._live is not None
        if self._has_new_readers:
            self._has_new_readers, self.asks_for_checkpoint = False, True
            return {}
        if self.is_drained and (job := self._live.next_job()):
            self._load_delivery(job())
        unsaved = self._live.logged_to - self._asked_at
        if self.log is not None and unsaved > (0 if self._live.inbox.is_log_full else self.log.quota // 4):
            self._asked_at, self.asks_for_checkpoint = self._live.logged_to, True
        return {} if self.is_drained else self.hand_on(limit)

    def take_heartbeat(self) -> int:
        return self._live.take_heartbeat() if self._live and self.is_drained else 0

    def wind_down(self) -> bool:
        return self._live is not None and self._live.wind_down()

    def close(self, ending: Ending) -> None:
        if self._live is not None:
            if ending is Ending.DONE and self.is_drained and self.streams:
                self._live.give_receipts()
            if self.is_cut_short and self.log is not None and self._has_started:
                self.log.hand_over(self._live.logged_to)
            self._live.inbox.close()

    def summary(self) -> str:
        repeats = self._live.distinct.dropped if self._live and self._live.distinct else 0
        return super().summary() + (f"; dropped {count(repeats, 'repeat')}" if repeats else "")

    def timed(self, parsed: Parsed) -> tuple[pa.RecordBatch, int]:
        """A live source needs this only for a preview."""
        if self._additions is not None:
            origins = pa.repeat(text_scalar(parsed.origin), len(parsed.rows))
            parsed = replace(parsed, rows=self._additions.apply(parsed.rows, origins, None))
        return super().timed(parsed)

    def _load_delivery(self, delivery: Delivery) -> None:
        assert self._live is not None and self._additions is not None and self._timing is not None
        parsed, origins, stamps = delivery
        origins = pa.repeat(text_scalar(parsed.origin), len(parsed.rows)) if origins is None else origins
        rows = self._additions.apply(parsed.rows, origins, stamps)
        names = pc.replace_substring_regex(origins, r"(?s)\x00.*", "") if self.params.origin else origins
        parsed = self.finished(parsed, self._timing.apply(rows, names))
        if self._live.distinct is not None and (repeats := self._live.distinct.repeats_in(parsed.rows)).any():
            places = np.delete(np.arange(len(parsed)), [it.place for it in parsed.rejections])
            parsed = taken(parsed, np.delete(np.arange(len(parsed)), places[repeats]))
            stamps = None if stamps is None else stamps[~repeats]
        self.load_finished(parsed, stamps if self.streams["rows"].by_arrival else None)
