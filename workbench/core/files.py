"""What every reader and writer of files shares: telling the encoding, and replacing a file all or nothing."""

import codecs
import contextlib
import errno
import os
import secrets
import shutil
from pathlib import Path
from typing import BinaryIO

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def guess_encoding(start: bytes) -> str:
    """By byte-order mark, then UTF-16 if every other byte is zero, then strict UTF-8, then cp1252."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:200:2], start[1:200:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.8 * len(zeros) and 0 not in letters:
            return encoding
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


class Replacement:
    """A file written under a hidden name beside its target, which stays as it was until `publish`."""

    def __init__(self, target: Path) -> None:
        self.target = target.resolve()
        if self.target.exists() and not os.access(self.target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
        self._draft = self.target.with_name(f".{self.target.name[:100]}.{secrets.token_hex(4)}.part")
        self.file: BinaryIO = self._draft.open("xb")

    def seal(self) -> None:
        """Get every byte onto the disk, so that a full one is found out before any target is replaced."""
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, target: Path | None = None) -> None:
        target = target or self.target
        self.seal()
        if target.exists():
            shutil.copymode(target, self._draft)
        self._draft.replace(target)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        self._draft.unlink(missing_ok=True)

    def __enter__(self) -> BinaryIO:
        return self.file

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.publish()
        finally:
            self.discard()
