"""Messages between the workbench and a plug-in's process: a marked line of JSON, then any rows in Arrow's format."""

import json
from typing import IO, Any, NamedTuple

import pyarrow as pa

_MARK = b"\x1eworkbench "


class HostMessage(NamedTuple):
    facts: dict[str, Any]
    rows: pa.RecordBatch | None = None


def send(message: HostMessage, pipe: IO[bytes]) -> None:
    body = pa.BufferOutputStream()
    if message.rows is not None:
        with pa.ipc.new_stream(body, message.rows.schema) as writer:
            writer.write_batch(message.rows)
    pipe.write(_MARK + json.dumps([message.facts, body.tell()]).encode() + b"\n")
    pipe.write(body.getvalue())
    pipe.flush()


def receive(pipe: IO[bytes]) -> HostMessage:
    """Raises EOFError, with any text that came in place of a message."""
    stray = b""
    for line in pipe:
        before, mark, head = line.partition(_MARK)
        stray += before
        if mark and head.endswith(b"\n"):
            facts, size = json.loads(head)
            if len(body := pipe.read(size)) == size:
                return HostMessage(facts, pa.ipc.open_stream(body).read_next_batch() if size else None)
    raise EOFError(stray.decode(errors="replace"))
