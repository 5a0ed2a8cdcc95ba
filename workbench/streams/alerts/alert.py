"""The alert box."""

import datetime
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, period
from workbench.core.base.kernels import Ints, Ints2, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Ending, Port, Site, total_bytes
from workbench.core.box.params import Params, duration_param, param, seconds_in, sort_param
from workbench.core.box.roles import Alerts, Connects, Delivers, GoesByTime, HearsHeartbeats, Recovers, WritesFiles
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME, require
from workbench.core.rows.keys import Keys
from workbench.core.rows.tail import RowTail
from workbench.core.rows.timeline import SECOND, time_column, time_type, times_of
from workbench.core.sql.expressions import Condition, SqlBox
from workbench.streams.alerts import desktop, webhook
from workbench.streams.alerts.payloads import Format
from workbench.streams.alerts.sender import MOST_WAITING, AlertSender
from workbench.streams.alerts.silences import Fallen, Silences
from workbench.streams.alerts.wording import Wording, with_suppressed
from workbench.streams.writing import aside, lines, marks, text_writers
from workbench.streams.writing.folder import Folder
from workbench.streams.writing.marks import Mark
from workbench.streams.writing.output import Writer

MAX_KEYS = 1_000_000

_LEAST_ROOM = 1000
_ALERTS = pa.schema(
    {
        "time": pa.timestamp("us", "UTC"),
        "box": pa.string(),
        "reason": pa.string(),
        "text": pa.string(),
        "row": pa.int64(),
        "suppressed": pa.int64(),
    }
)
_FIRED_AT, _SUPPRESSED = range(2)
_NEVER = BEFORE_ALL_TIME - 1
_SHOWN, _ANNOUNCED, _ON_DESKTOP = 1000, 200, 5
_LAST_WAIT, _LAST_CHANCE = 15.0, 0.25
_USUAL_COOLDOWN = 60.0
_PAUSES_OF_A_SERVICE = (5.0, 10.0, *[30.0] * 120)
_ADDED_FIELDS: dict[str, object] = {"silences": None, "pending": {"keys": [], "values": []}}


class AlertParams(Params):
    where: str | None = param(
        None,
        "Fire on a row for which this SQL condition is true.",
        null="every row, unless silence is set",
        role="sql",
        live=True,
    )
    silence: float | str | None = duration_param(
        None, "Fire when no row, or none of a group, has come for this long.", least=0.1, null="never", live=True
    )
    cooldown: float | str | None = duration_param(
        None,
        "After firing on a row, stay quiet for this long.",
        null="1 min, or none if the input ends and has no times",
        live=True,
    )
    by: list[str] = param([], "Columns whose groups each have their own cool-down and silence.", role="column")
    silence_of: Literal["each group", "the stream"] = param("each group", "Whose silence counts, with by.", rare=True)
    sort_by_time: bool = sort_param()
    message: str | None = param(
        None, "The text, in which {price} stands for that column's value.", null="the first columns", live=True
    )
    desktop: bool = param(False, "Show a desktop notification.")
    path: str | None = param(None, "A .csv or .jsonl file to add each alert to.", null="no file", role="output file")
    webhook: str | None = param(
        None,
        "An address to post each alert to as JSON. Typed in the window, it goes to your settings, and the flow has "
        f"only its name, as secret:NAME. ${webhook.VARIABLE} means the one in that environment variable.",
        null="none",
        role="secret address",
    )
    webhook_format: Format | None = param(
        None, "Post the alert's own JSON, or a message for Slack or Teams.", null="by the address", rare=True
    )


@kernel
def _fire(groups: Ints, clock: Ints, cooldown: int, states: Ints2) -> Ints:
    """For each row, -1 if it is suppressed, and otherwise how many of its group were since the last that fired."""
    fired = np.full(len(groups), -1)
    for row, group in enumerate(groups):
        if states[group, _FIRED_AT] == _NEVER or abs(clock[row] - states[group, _FIRED_AT]) >= cooldown:
            fired[row] = states[group, _SUPPRESSED]
            states[group, _FIRED_AT], states[group, _SUPPRESSED] = clock[row], 0
        else:
            states[group, _SUPPRESSED] += 1
    return fired


@stateful("alert", version=2, upgrade=lambda fields, _: _ADDED_FIELDS | fields)
class SendAlerts(Delivers, Alerts, GoesByTime, HearsHeartbeats, Connects, WritesFiles, Recovers, SqlBox[AlertParams]):
    """Tells you when a row meets a condition, or when rows stop coming.

    An alert always shows in the window or the terminal, and can also go to the desktop, a file and a webhook. It has
    `time`, `box`, `reason`, `text`, `row`, and how many the cool-down `suppressed` before it. The cool-down goes
    by the rows' own time if they have one, and otherwise by the clock. A silence fires once, however long it lasts,
    and with `by` names the group that has stopped.
    """

    name = "alert"
    family = "Results"
    icon = "bell-ring-outline"
    params_model = AlertParams
    inputs = (Port("rows", "Any stream."),)

    _keys: Annotated[Keys, Field("keys")]
    _states: Annotated[Ints2, Field("states", shape=(None, 2), least=_NEVER)]
    """For each key: when it last fired, and how many rows have been suppressed since."""
    _room: Annotated[int, Field("room", least=_LEAST_ROOM)]
    """Keys that have cooled down are evicted once there are this many keys in all."""
    _fired: Annotated[RowTail, Field("fired")]
    _suppressed: Annotated[int, Field("suppressed")]
    _latest: Annotated[int, Field("latest", least=BEFORE_ALL_TIME)]
    link: Annotated[str, UNSAVED]
    _now: Annotated[float, UNSAVED]
    """The time of the last tick. A run that resumes ticks before it gives any rows."""
    _quiet_since: Annotated[float, Field("quiet_since", least=0)]
    _has_news: Annotated[bool, Field("has_news")]
    """Rows have come since the last tick."""
    _is_armed: Annotated[bool, Field("is_armed")]
    """The present silence has not yet fired."""
    _silences: Annotated[Silences | None, Field("silences")]
    _unsent: Annotated[dict[str, list[str]], UNSAVED]
    """The alerts, as JSON, that each sender had yet to deliver at the checkpoint that the run resumes from."""
    _gives_up_at: Annotated[float | None, UNSAVED]
    _mark: Annotated[Mark, UNSAVED]
    """How far the file had got at the checkpoint that the run resumes from."""
    _senders: Annotated[dict[str, AlertSender], UNSAVED]

    def __init__(self, params: AlertParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._rule: tuple[Condition | None, Wording] | None = None
        if len(stream.schema) and (params.where or params.silence is None):
            condition = Condition(params.where, stream, "where") if params.where else None
            self._rule = (
                condition,
                Wording(params.message, stream, params.by + (condition.columns if condition else [])),
            )
        self._time, self._is_timed = time_column(stream), time_type(stream) is not None
        self._silences, self._unsent, self._gives_up_at = None, {}, None
        self._is_silence_timed = self._is_timed and not stream.live
        if len(stream.schema) and params.by:
            require(stream, params.by, "by")
            if params.silence_of == "each group":
                self._silences = Silences(stream, list(dict.fromkeys(params.by)))
        if self._silences is not None and params.silence is not None:
            self.timed_ports = {"rows": self._time} if self._is_silence_timed else {}
            self.wants_heartbeats = stream.live
        self._webhook = None if params.webhook is None else webhook.Webhook(params.webhook, params.webhook_format)
        if self._webhook is not None:
            self.is_networked = True
            self.uses = [f"posts alerts to {self._webhook.origin}"]
            if params.webhook_format is None:
                self.guesses["webhook_format"] = self._webhook.format
        if params.desktop and (reason := desktop.why_not()):
            self.notes["the desktop"] = reason
        self._header, self._mark = b"", Mark()
        if params.path is not None:
            self._check_file(params.path)
        self._file: BinaryIO | None = None
        self._aside: aside.Aside | None = None
        self._senders = {}
        self._keys, self._fired, self._room = Keys(nulls_match=True), RowTail(_ALERTS), _LEAST_ROOM
        self._states = np.empty((0, 2), np.int64)
        self._now = self._quiet_since = 0.0
        self._latest, self._suppressed = BEFORE_ALL_TIME, 0
        self._has_news, self._is_armed = True, False

    def _check_file(self, written: str) -> None:
        path = self.site.path(written)
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise BoxError("alerts go to a file whose name ends in .csv or .jsonl", "path")
        if path.exists() and not path.is_file():
            raise BoxError(f"cannot write {path}: it is not a file", "path")
        self._header = lines.csv_header(_ALERTS, ",", True) if path.suffix.lower() == ".csv" else b""
        if path.exists() and (reason := text_writers.why_not_append(path, self._header)):
            raise BoxError(f"cannot append: {path.name} {reason}", "path")
        self.writes = [path]

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._rule, self.wants_heartbeats = fresh._rule, fresh.wants_heartbeats
        if self._silences is not None and self.params.silence is None:  # no group is heard from now on
            self._silences.clear()

    def open(self) -> None:
        load_kernels(__name__, Silences.__module__)
        for path in self.writes:
            with self._explained():
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = file = path.open("a+b")
                size = file.seek(0, 2)
                file.seek(max(0, size - 1))
                file.write(self._header if not size else b"" if file.read(1) == b"\n" else b"\n")
                file.flush()
        if self._webhook is not None:
            more = _PAUSES_OF_A_SERVICE if self.site.inputs["rows"].is_open_ended else ()
            self._senders["the webhook"] = AlertSender(self._webhook.post, (*webhook.PAUSES, *more))
        if self.params.desktop and not desktop.why_not():
            self._senders["the desktop"] = AlertSender(desktop.notify)

    @property
    def _saved_mark(self) -> Annotated[Mark, Field("mark")]:
        with self._explained():
            return marks.mark_of(self.writes[0]) if self.writes else Mark()

    @_saved_mark.setter
    def _saved_mark(self, mark: Mark) -> None:
        self._mark = mark

    @property
    def _pending(self) -> Annotated[dict[str, list[str]], Field("pending")]:
        return {name: list(map(json.dumps, sender.pending())) for name, sender in self._senders.items()}

    @_pending.setter
    def _pending(self, pending: dict[str, list[str]]) -> None:
        self._unsent = pending

    def at_checkpoint(self, *, is_final: bool) -> None:
        """What is delivered after the checkpoint will be sent again by the next run."""
        for sender in self._senders.values():
            sender.wait(max(0.0, self._last_wait()) if is_final else _LAST_CHANCE)

    def _last_wait(self) -> float:
        """The seconds that are left for deliveries at the end."""
        self._gives_up_at = self._gives_up_at or time.perf_counter() + _LAST_WAIT
        return self._gives_up_at - time.perf_counter()

    @after_restore
    def _check(self) -> None:
        insist(len(self._states) == len(self._keys), "states")
        insist(self._fired.first <= max(0, self._fired.stop - _SHOWN), "fired")

    def go_on(self) -> None:
        assert self.recovery is not None
        for name, sender in self._senders.items():
            sender.post(list(map(json.loads, self._unsent.pop(name, []))))
        if self._file and self.recovery.is_replayed and (self.recovery.extent or 0) <= (self.extent() or 0):
            with self._explained():
                if marks.holds(self.writes[0], self._mark):
                    self._file.close()
                    marks.cut(self.writes[0], self._mark.length, self.recovery.extent)
                    self._file = self.writes[0].open("ab")

    def extent(self) -> int | None:
        return next((path.stat().st_size if path.exists() else 0 for path in self.writes), None)

    def take_back(self, extent: int) -> None:
        def shelf() -> Folder:
            return Folder(self.writes[0], lambda path: Writer(), self._header)

        with self._explained():
            if (had := self.extent() or 0) > max(extent, len(self._header)):
                self._aside = aside.cut_back(shelf, had, extent)
                self.notes["discarded"] = self._aside.note

    def process(self, arrived: Batches) -> Batches:
        batch = arrived["rows"]
        self._has_news |= bool(len(batch))
        if self._silences is not None and self._silence and len(batch):
            times = times_of(batch, self._time) if self._is_silence_timed else np.zeros(len(batch), np.int64)
            self._tell(self._silences.hear(batch, times, self._silence))
        if self._rule is not None and len(batch):
            condition, wording = self._rule
            clock = self._clock(batch)
            hits = np.arange(len(batch)) if condition is None else np.flatnonzero(condition.test(batch, self)[0])
            suppressed = self._cooled(batch.rows.take(hits), clock[hits]) if len(hits) else hits
            if len(fired := hits[suppressed >= 0]):
                texts = wording.of(batch.rows.take(fired))
                self._send("condition", texts, pa.array(batch.position[fired]), suppressed[suppressed >= 0])
        return {}

    @property
    def minds_silence(self) -> bool:
        return self.params.silence is not None

    @property
    def _silence(self) -> int:
        return round(seconds_in(self.params.silence or 0) * SECOND)

    def _tell(self, fallen: Fallen) -> None:
        if len(fallen.rows):
            stream = self.site.inputs["rows"].name
            groups = Wording(None, Stream(fallen.groups.schema), []).of(fallen.groups).to_pylist()
            texts = [f"no row with {it} has come from {stream} for {period(self._silence / SECOND)}" for it in groups]
            self._send("silence", pa.array(texts), pa.array(fallen.rows), np.zeros_like(fallen.rows))

    def hear_heartbeat(self, stamp: int) -> Batches:
        """Once it has had a row, the stream as a whole is silent only while its feed is cut off."""
        assert self._silences is not None
        self._tell(self._silences.hear_heartbeat(stamp, self._silence))
        self._has_news |= self._silences.clock != BEFORE_ALL_TIME
        return {}

    def tick(self, now: float) -> None:
        passed, self._now, silence = now - (self._now or now), now, self.params.silence
        if self._has_news:
            self._has_news, self._is_armed, self._quiet_since = False, True, now
        if (groups := self._silences) and not (self._is_silence_timed or groups.heartbeat):
            self._is_armed = False  # each group will be named
            self._tell(groups.wait(round(passed * SECOND), self._silence))
        if self._is_armed and silence is not None and now - self._quiet_since >= seconds_in(silence):
            self._is_armed = False
            text = f"no row has come from {self.site.inputs['rows'].name} for {period(seconds_in(silence))}"
            self._send("silence", pa.array([text]), pa.nulls(1, pa.int64()), np.zeros(1, np.int64))
        self._note_deliveries()

    def finish(self) -> Iterator[Batches]:
        self._has_news = self._is_armed = False
        if self._silences is not None:
            self._silences.clear()
        for sender in self._senders.values():
            while sender.waiting and self._last_wait() > 0:
                sender.wait(0.01)
                yield {}

    def close(self, ending: Ending) -> None:
        is_kept = self.recovery is not None and self.recovery.lasts
        for name, sender in self._senders.items():
            sender.wait(0.0 if is_kept and ending is Ending.STOPPED else _LAST_CHANCE)
            sender.close()
            if is_kept and sender.waiting:
                self.notes[f"unsent to {name}"] = f"The next run will send {count(sender.waiting, 'alert')} to {name}."
        self._note_deliveries(is_over=not is_kept)
        if self._file is not None:
            with self._explained():
                self._file.close()
        if ending is Ending.DONE and self._aside is not None and self._aside.delete_if_made_good(self.extent()):
            del self.notes["discarded"]

    def state_bytes(self) -> int:
        return total_bytes(self._keys, self._states, self._fired, *filter(None, [self._silences]))

    def views(self) -> list[View]:
        newest_first = np.arange(self._fired.stop - 1, max(0, self._fired.stop - _SHOWN) - 1, -1)
        return [
            Table(
                "Alerts", self._fired.take(newest_first).select(["text", "time", "row", "suppressed"]), is_result=True
            )
        ]

    @property
    def has_undelivered_rows(self) -> bool:
        return any(sender.waiting for sender in self._senders.values())

    def summary(self) -> str:
        return f"fired {count(self._fired.stop, 'time')}; the cool-down suppressed {self._suppressed:,}"

    def _clock(self, batch: Batch) -> Ints:
        """Each row's time, or else that of the row before. It may run backwards, so that rows in any order can fire."""
        times = times_of(batch, self._time) if self._is_timed else np.full(len(batch), round(self._now * SECOND))
        timed = np.maximum.accumulate(np.where(times == BEFORE_ALL_TIME, 0, np.arange(1, len(times) + 1)))
        clock = np.append(self._latest, times)[timed]
        self._latest = int(clock[-1])
        return clock

    def _cooled(self, rows: pa.RecordBatch, clock: Ints) -> Ints:
        usual = _USUAL_COOLDOWN if self._is_timed or self.site.inputs["rows"].is_open_ended else 0.0
        cooldown = round(seconds_in(usual if self.params.cooldown is None else self.params.cooldown) * SECOND)
        if len(self._keys) > self._room:
            kept = (np.abs(self._states[:, _FIRED_AT] - clock[0]) < cooldown) | (self._states[:, _SUPPRESSED] > 0)
            if kept.sum() > MAX_KEYS:
                kept &= self._states[:, _FIRED_AT] > np.median(self._states[kept, _FIRED_AT])
            self._keys.keep(kept)
            self._states, self._room = self._states[kept], max(_LEAST_ROOM, 2 * len(self._keys))
        groups = self._keys.encode(rows, self.params.by)
        fresh = np.tile([_NEVER, 0], (len(self._keys) - len(self._states), 1))
        self._states = np.concatenate((self._states, fresh)) if len(fresh) else self._states
        fired = _fire(groups, clock, cooldown, self._states)
        self._suppressed += int((fired < 0).sum())
        return fired

    def _send(self, reason: str, texts: pa.Array, rows: pa.Array, suppressed: Ints) -> None:
        same = (datetime.datetime.now(datetime.UTC), self.site.name, reason)
        columns = [
            pa.repeat(pa.scalar(value, column.type), len(texts)) for value, column in zip(same, _ALERTS, strict=False)
        ]
        alerts = pa.record_batch([*columns, texts, rows, suppressed], schema=_ALERTS)
        self._fired.append(alerts)
        self._fired.forget(self._fired.stop - _SHOWN)
        for text, more in zip(texts[-_ANNOUNCED:].to_pylist(), suppressed[-_ANNOUNCED:].tolist(), strict=True):
            self.alert(with_suppressed(text, more))
        for name, sender in self._senders.items():
            posted = alerts.slice(0, (_ON_DESKTOP if name == "the desktop" else MOST_WAITING) - sender.waiting)
            sender.refused += len(alerts) - len(posted)
            sender.post(list(map(json.loads, lines.json_lines(posted).to_pylist())) if len(posted) else [])
        if self._file is not None:
            with self._explained():
                self._file.write(
                    lines.characters(lines.csv_lines(alerts, ",", True) if self._header else lines.json_lines(alerts))
                )
                self._file.flush()

    def _note_deliveries(self, *, is_over: bool = False) -> None:
        self.link = "webhook failed; retrying" if any(it.is_retrying for it in self._senders.values()) else ""
        for name, sender in self._senders.items():
            if lost := sender.failed + sender.refused + (sender.waiting if is_over else 0):
                why = sender.error or ("they came too fast" if sender.refused else "the run ended first")
                if name not in self.notes:
                    self.alert(f"an alert did not reach {name}: {why}")
                self.notes[name] = f"{count(lost, 'alert')} did not reach {name}: {why}."

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BoxError(f"cannot write {self.writes[0]}: {error.strerror}", "path") from None
