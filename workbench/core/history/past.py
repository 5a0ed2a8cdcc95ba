"""Which part of the past is wanted, and how an analyst spells it."""

import datetime
import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import parse_duration
from workbench.core.rows.batch import END, Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME, TIME, microseconds
from workbench.core.rows.timeline import SECOND, require_time, time_type

FIELD = "start_from"

_COUNT = r"([1-9][0-9]{0,14}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4})"
_DATE = r"([0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ t][0-9][0-9:.+z-]*)?)"


@dataclass(frozen=True)
class Past:
    """Rows numbered `first` to `last`, with times from `since` up to `until`; or the newest `rows`, or those within
    `span` of the latest time; or a `sample` of that many. Times are in microseconds.
    """

    first: int = 0
    last: int = END
    since: int = BEFORE_ALL_TIME
    until: int = END
    rows: int | None = None
    span: int | None = None
    sample: int | None = None


def spellings(stream: Stream) -> list[str]:
    timed = ["the last 1 h", "2024-01-01 to 2024-02-01"] if time_type(stream) is not None else []
    return ["the past", "the last 10000 rows", "rows 1 to 10000", *timed, "a sample of 10000 rows"]


def parse_past(text: str, stream: Stream) -> Past:
    words = " ".join(text.lower().split())
    if re.fullmatch("(all of )?(the )?past|all", words):
        return Past()
    if match := re.fullmatch(f"(?:the )?last {_COUNT}(?: rows?)?", words):
        return Past(rows=_count(match[1]))
    if match := re.fullmatch(f"(?:a )?sample (?:of )?{_COUNT}(?: rows?)?", words):
        return Past(sample=_count(match[1]))
    if (match := re.fullmatch("(?:the )?last (.*)", words)) and (seconds := parse_duration(match[1])):
        require_time(stream, FIELD)
        return Past(span=min(round(seconds * SECOND), 2**61))
    if match := re.fullmatch(f"rows? {_COUNT}(?: to {_COUNT})?", words):
        past = Past(first=_count(match[1]), last=_count(match[2]) if match[2] else END)
    elif match := re.fullmatch(f"{_DATE}(?: to {_DATE})?", words):
        zone = require_time(stream, FIELD).tz
        past = Past(since=_instant(match[1], zone), until=_instant(match[2], zone) if match[2] else END)
    else:
        examples = ", ".join(f'"{each}"' for each in spellings(stream))
        raise BoxError(f'{FIELD} must be like one of {examples}, not "{text[:60]}"', FIELD)
    if past.first > past.last or past.since >= past.until:
        raise BoxError(f'"{text}" ends before it begins', FIELD)
    return past


def _count(digits: str) -> int:
    return int(digits.replace(",", ""))


def _instant(text: str, zone: str | None) -> int:
    """Without an offset, it is a time of the stream's own zone."""
    try:
        when = datetime.datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise BoxError(f'"{text}" is not a date: {error}', FIELD) from None
    if when.tzinfo and not zone:
        raise BoxError(f'the times of this stream have no zone, so leave the offset out of "{text}"', FIELD)
    times = pa.array([when], pa.timestamp("us", "UTC") if when.tzinfo else TIME)
    if zone and not when.tzinfo:
        times = pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="latest")
    return int(microseconds(times, BEFORE_ALL_TIME)[0])
