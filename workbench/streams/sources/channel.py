"""One file or connection, from the pieces of its bytes to jobs that parse them."""

import functools
from dataclasses import replace
from typing import Annotated, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.files import encoding_sample, guess_encoding
from workbench.core.base.state import Field, record
from workbench.streams.reading.formats.guess import guess_layout, refuse_if_no_data
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import text
from workbench.streams.reading.splitting.blocks import Block, Cutter, Unfinished
from workbench.streams.reading.splitting.text import Decoder, Decoding, NeedsMore, Start
from workbench.streams.reading.tables.layout import Job, Layout, Refusal
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import Inference
from workbench.streams.sources.learnt import Dialect, dialect_of, in_dialect


@record("origin")
class ChannelProgress(NamedTuple):
    """What a checkpoint keeps of a live file, client or topic. It has no `reading` until its dialect is known."""

    gathered: Annotated[bytes, Field("gathered")]
    has_ended: Annotated[bool, Field("has_ended")]
    is_cut: Annotated[bool, Field("is_cut")]
    reading: Annotated[tuple[Dialect, Decoding, Unfinished] | None, Field("reading")]


class Channel:
    """It gathers bytes until `guess` or `adopt` has given it a layout. `take` then passes them on.

    In a file, a row past the limit on length is an error. On a live channel it is rejected, and the rest goes on.
    If it is one `of_many`, its end does not make it a whole file.
    """

    def __init__(
        self, name: str, options: Options, *, is_live: bool = False, of_many: bool = False, encoding: str = ""
    ) -> None:
        self.name = name
        self.layout: Layout | None = None
        self.gathered = b""
        self.has_ended = self.is_cut = False
        """`is_cut` if it ended in a way that may have cut its last row short."""
        self.encoding, self.is_ascii = "utf-8", False
        """`is_ascii` if its start gave no sign of its encoding."""
        self._of_many, self._known_encoding = of_many, encoding
        self._options = options
        self._is_live = is_live
        self._decoder: Decoder | None = None
        self._cutter = Cutter()

    @property
    def open_quote(self) -> int | None:
        """The line of a quote that holds up whole lines after it."""
        return self._cutter.line if b"\n" in self._cutter.pending else None

    def progress(self, first: Layout | None) -> ChannelProgress:
        """`first` is the layout that this channel guessed or adopted."""
        reading = None
        if first is not None and self.layout is not None and self._decoder is not None:
            reading = (dialect_of(self.layout, first), self._decoder.progress(), self._cutter.progress())
        return ChannelProgress(self.gathered, self.has_ended, self.is_cut, reading)

    def go_on_from(self, saved: ChannelProgress, first: Layout | None) -> None:
        self.gathered, self.has_ended, self.is_cut = saved.gathered, saved.has_ended, saved.is_cut
        if first is not None and saved.reading is not None:
            dialect, decoding, unfinished = saved.reading
            (decoder := Decoder(b"", self.name, self._options.encoding or "utf-8", None)).go_on_from(decoding)
            self._use(in_dialect(first, dialect), decoder)
            self._cutter.go_on_from(unfinished)

    def gather(self, data: bytes, *, is_last: bool = False) -> None:
        self.gathered += data
        self.has_ended = is_last

    def guess(self, calendar: Calendar, format: str | None, *, with_types: bool = True) -> Layout:
        """Its types are those of the start, which is all that a live channel has to show."""
        start, decoder = self._start()
        layout = guess_layout(start, self._options, calendar, format)
        layout.findings.add("", line_end=decoder.line_end)
        if with_types:
            blocks = layout.cutter().cut(start.text.encode(), is_last=start.is_whole, closes_quotes=True)
            tallies = Job(layout, blocks[0], "").without_kernels().tally() if blocks else {}
            layout = layout.typed(tallies, Inference(self._options, calendar, layout.findings, None))
            layout.findings.add_encoding(self.encoding)
        return self._use(layout, decoder)

    def adopt(self, first: Layout, *, as_it_is: bool = False) -> bool:
        """Read the same columns as another channel. False if that must wait for more."""
        start, decoder = self._start()
        try:
            layout = first if as_it_is else first.adapt(start)
            self._use(replace(layout, skip_lines=max(layout.skip_lines, self._options.skip or 0)), decoder)
        except NeedsMore:
            if not start.is_live or self.has_ended or len(self.gathered) > text.MAX_RECORD_BYTES:
                raise
        return self.layout is not None

    def refuse(self, schema: pa.Schema, reason: str) -> None:
        """Reject all that it has sent and will send."""
        self._use(Refusal(schema=schema, reason=reason), Decoder(b"", self.name, "utf-8", None))

    def take(self, *, closes_quotes: bool = False) -> list[Job]:
        assert self.layout is not None and self._decoder is not None
        data, self.gathered = self._decoder.decode(self.gathered, self.has_ended), b""
        blocks = self._cutter.cut(
            data, is_last=self.has_ended and not self.is_cut, closes_quotes=closes_quotes or self.is_cut
        )
        if self.is_cut and self._cutter.pending.strip():
            blocks.append(Block(self._cutter.pending, self._cutter.line, fault="it was cut off before its line end"))
        for block in blocks:
            if block.fault and not block.is_last and not self._is_live:
                raise BoxError(f"{self.name}, line {block.first_line:,}: {block.fault}", "path")
        parts = [part for block in blocks for part in ([block] if block.fault else self.layout.parts(block))]
        return [Job(self.layout, part, self.name) for part in parts]

    def _start(self) -> tuple[Start, Decoder]:
        data = self.gathered
        if text.is_enough(data[: text.START_BYTES]):
            data = data[: text.START_BYTES]
        is_whole = self.has_ended and len(data) == len(self.gathered)
        lines = data if is_whole else data[: data.rfind(b"\n") + 1] or data
        self.encoding = self._options.encoding or self._known_encoding or guess_encoding(lines)
        self.is_ascii = not (self._options.encoding or self._known_encoding or encoding_sample(lines))
        decoder = functools.partial(Decoder, data, self.name, self.encoding, self._options.line_end)
        decoded = decoder().decode(data, is_whole).decode(errors="replace")
        start = Start(decoded, self.name, is_whole, self._is_live and (self._of_many or not self.has_ended))
        refuse_if_no_data(start, self._options)
        return start, decoder()

    def _use(self, layout: Layout, decoder: Decoder) -> Layout:
        self.layout, self._decoder, self._cutter = layout, decoder, layout.cutter()
        return layout
