"""An XML document as events, by the standard library's expat. It resolves no entities and opens no other file."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, NoReturn
from xml.parsers import expat

from workbench.core.base.errors import BoxError
from workbench.core.base.files import guess_encoding
from workbench.streams.reading.splitting.text import MAX_RECORD_BYTES, START_BYTES, check_encoding

MAX_DEPTH = 10_000
MAX_NAME = 1000
MAX_NAMES = 100_000
"""expat remembers every different name of an element or an attribute."""
MAX_DEFAULTS = 1000
"""The characters that a DTD may add to each tag of an element. An attribute counts for 50 more than it has."""

Event = tuple[str, str, str | None, str | None, int, int]
"""Its kind, element, attribute, value, depth and line."""

_BLOCK_BYTES = 1 << 12
_SPACE = " \t\r\n"
_DECLARATION = re.compile(r"\A[ \t\r\n]*<\?xml\s[^<>]*\?>")
_STANDALONE = '<?xml version="1.0" standalone="yes"?>'
"""Stands in for the document's declaration. Without it, a document that names a DTD might have entities there, so
expat would drop an unknown one from an attribute's value without a word."""

_REASONS = {
    expat.errors.XML_ERROR_UNDEFINED_ENTITY: (
        "entities other than &lt; &gt; &amp; &quot; and &apos; are not resolved; write the character or its number"
    ),
    expat.errors.XML_ERROR_INVALID_TOKEN: "this cannot stand here in XML; in text, write & as &amp; and < as &lt;",
    expat.errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "the outermost element has ended, and a document has only one",
    expat.errors.XML_ERROR_SYNTAX: "this is not XML",
}


class XmlDocument:
    """`encoding` is found from a byte-order mark, then the declaration, and then the bytes, unless it is given."""

    def __init__(self, file: IO[bytes], name: str, encoding: str | None, as_written: bool = False) -> None:
        self._file, self._name, self._as_written = file, name, as_written
        self._start = file.read(START_BYTES)
        self.remark = ""
        """How the declared encoding and the bytes disagree."""
        self.is_empty = not self._start
        self.encoding = encoding or self._found_encoding()
        self._events: list[Event] = []
        self._open: list[str] = []
        self._text: list[str] = []
        self._text_line = 0
        self._is_damaged = False
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.ordered_attributes, parser.specified_attributes = True, as_written
        self._defaults = Counter[str]()
        parser.AttlistDeclHandler = self._attribute_declared
        parser.StartElementHandler, parser.EndElementHandler = self._opened, self._closed
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._characters, self._declared

    def events(self) -> Iterator[list[Event]]:
        """Those of each small block in turn. A file of no bytes has none."""
        decoder = codecs.getincrementaldecoder(self.encoding)("surrogateescape")
        start, self._start, barren = self._start, b"", 0
        try:
            text = _DECLARATION.sub(_blanked, decoder.decode(start).lstrip("\ufeff"))
            self._parse(_STANDALONE)
            for at in range(0, len(text), _BLOCK_BYTES):
                yield self._parse(text[at : at + _BLOCK_BYTES])
            # expat scans an unfinished tag again with each block, so blocks grow while they give nothing.
            while data := self._file.read(min(max(_BLOCK_BYTES, barren), MAX_RECORD_BYTES // 16)):
                events = self._parse(decoder.decode(data))
                barren = 0 if events else barren + len(data)
                if barren > MAX_RECORD_BYTES:
                    self._refuse(f"a tag, text or comment is over {MAX_RECORD_BYTES >> 20} MiB long")
                yield events
            yield self._parse(decoder.decode(b"", True), is_last=True) if not self.is_empty else []
        except UnicodeError:
            raise BoxError(f"{self._name} is not valid {self.encoding}; set encoding", "encoding") from None
        finally:
            del self._parser  # its handlers refer back to this

    def _found_encoding(self) -> str:
        guessed = guess_encoding(self._start)
        declared = re.match(rb"""\s*<\?xml\s[^<>]*?encoding\s*=\s*["']([\w.:-]+)""", self._start)
        if not declared or re.match(rb"(?i)utf-?(16|32)|ucs|unicode", declared[1]):  # which its bytes have disproved
            return guessed
        try:
            check_encoding(name := declared[1].decode())
        except BoxError:
            raise BoxError(f'{self._name} declares the unknown encoding "{name}"; set encoding', "encoding") from None
        if codecs.lookup(name).name == "utf-8" or not _is_utf8_by_no_chance(self._start, name):
            return name
        used = name if self._as_written else "utf-8"
        self.remark = f"{self._name} says that it is {name}, but its bytes are UTF-8. It is read as {used}."
        return used

    def _parse(self, text: str, *, is_last: bool = False) -> list[Event]:
        try:
            data = text.encode()
        except UnicodeEncodeError as error:  # the first byte that is not text is made one that expat will stop at
            self._parse(text[: error.start])
            data, self._is_damaged = b"\xff   ", True
        try:
            self._parser.Parse(data, is_last)
        except expat.ExpatError as error:
            self._refuse(self._reason(expat.ErrorString(error.code)))
        if len(self._parser.intern) > MAX_NAMES:
            self._refuse(f"there are over {MAX_NAMES:,} different names of elements and attributes")
        events, self._events = self._events, []
        return events

    def _reason(self, said: str) -> str:
        if self._is_damaged:
            return f"this is not valid {self.encoding}; set encoding"
        if said == expat.errors.XML_ERROR_TAG_MISMATCH:
            return f"expected </{self._open[-1]}>"
        if said == expat.errors.XML_ERROR_NO_ELEMENTS:
            return f"the file ends before </{self._open[-1]}>" if self._open else "the file has no element"
        return _REASONS.get(said, said)

    def _refuse(self, reason: str) -> NoReturn:
        line = self._parser.CurrentLineNumber
        column = self._parser.CurrentColumnNumber + 1 - (len(_STANDALONE) if line == 1 else 0)
        field = "encoding" if self._is_damaged else "path"
        raise BoxError(f"{self._name}, line {line:,}, column {column:,}: {reason}", field)

    def _declared(self, name: str, *_: object) -> None:
        self._refuse(f'it declares the entity "{name[:30]}", and entities are not resolved; write out their text')

    def _attribute_declared(self, element: str, attribute: str, _: object, default: str | None, __: object) -> None:
        if default is not None and not self._as_written:
            self._defaults[element] += len(attribute) + len(default) + 50
            if self._defaults[element] > MAX_DEFAULTS:
                self._refuse(f'its DTD gives "{element[:30]}" too many default attributes; set as_written')

    def _opened(self, element: str, attributes: list[str]) -> None:
        if self._text:
            self._end_text()
        self._open.append(element)
        depth, line = len(self._open), self._parser.CurrentLineNumber
        if depth > MAX_DEPTH:
            self._refuse(f"elements are nested over {MAX_DEPTH:,} deep")
        if len(element) > MAX_NAME:
            self._refuse(f"an element's name has over {MAX_NAME:,} characters")
        self._events.append(("open", element, None, None, depth, line))
        for at in range(0, len(attributes), 2):
            self._events.append(("attribute", element, attributes[at], attributes[at + 1], depth, line))

    def _closed(self, element: str) -> None:
        if self._text:
            self._end_text()
        self._events.append(("close", element, None, None, len(self._open), self._parser.CurrentLineNumber))
        self._open.pop()

    def _characters(self, piece: str) -> None:
        if self._text:
            self._text.append(piece)
        elif piece := piece.lstrip(_SPACE):
            self._text, self._text_line = [piece], self._parser.CurrentLineNumber

    def _end_text(self) -> None:
        value, self._text = "".join(self._text).rstrip(_SPACE), []
        self._events.append(("text", self._open[-1], None, value, len(self._open), self._text_line))


def _is_utf8_by_no_chance(start: bytes, declared: str) -> bool:
    """Text with a byte for each character is hardly ever valid UTF-8. Text with two, such as GBK, can be."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(start)
    return not start.isascii() and "\ufffd" not in text and len(start.decode(declared, "replace")) == len(start)


def _blanked(declaration: re.Match[str]) -> str:
    """Keeps the lines and columns of what follows."""
    return re.sub(r"[^\r\n]", " ", declaration[0])
