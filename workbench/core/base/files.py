"""What every reader and writer of files shares: telling the encoding, and replacing a file all or nothing."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from workbench.core.base.errors import BoxError, FlowError

GUESSED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BEYOND_ASCII = re.compile(rb"(?s)\A.{0,3}\0.{0,1000}|[\x80-\xff][^\n]{0,1000}\n?")


def encoding_sample(data: bytes) -> bytes:
    """The start of text that has wide characters, or else the rest of the first line that leaves ASCII, if any does.

    More would mislead: one damaged byte anywhere in a sample rules out UTF-8.
    """
    found = None if data.isascii() and b"\0" not in data[:4] else _BEYOND_ASCII.search(data)
    return data[max(0, found.start() - 4) : found.end()] if found else b""


def guess_encoding(data: bytes) -> str:
    """The name of Python's codec. ASCII counts as UTF-8, and so do bytes that are not text."""
    if not (sample := encoding_sample(data)):
        return "utf-8"
    import chardet

    found = chardet.detect(sample, include_encodings=GUESSED_ENCODINGS, compat_names=False, no_match_encoding=None)
    return found["encoding"] or "utf-8"


def portable(name: str) -> str:
    """A file name that means the same on every system, and is neither a way up nor a device."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|[. ]$', "_", name) or "_"
    return f"_{name}" if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", name) else name


def same_file(one: Path, other: Path) -> bool:
    """Even through a link, or another spelling on a disk that ignores case."""
    return one.resolve() == other.resolve() or (one.exists() and other.exists() and one.samefile(other))


def check_writable(path: Path) -> None:
    """Refuse a box's `path` if no file could be made there. Folders that are missing can be made."""
    if path.exists() and not path.is_file():
        raise BoxError(f"cannot write {path}: it is not a file", "path")
    if not (nearest := next(folder for folder in path.absolute().parents if folder.exists())).is_dir():
        raise BoxError(f"cannot write {path}: {nearest} is not a folder", "path")


def draft_beside(target: Path, token: str = "") -> Path:
    """A hidden name under which to write what will replace `target`."""
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    return target.with_name(f".{target.name[:100]}.{token or secrets.token_hex(4)}.part")


def move(source: Path, target: Path) -> None:
    """Replace `target`, keeping its permissions."""
    if target.exists():
        shutil.copymode(target, source)
    source.replace(target)


def sync_handle(handle: int) -> None:
    """On macOS, fsync leaves the bytes in the drive's cache. The call that does not is lacking on network shares."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
            return
    os.fsync(handle)


def sync(file: BinaryIO) -> None:
    """Get every byte onto the disk, so that a full one is found out before any target is replaced."""
    file.flush()
    sync_handle(file.fileno())


def sync_folder(folder: Path) -> None:
    """Flush a folder, so that a power cut cannot undo a rename in it and keep later work. Windows has no such call."""
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            sync_handle(handle)
        finally:
            os.close(handle)


def save(data: bytes, path: Path) -> None:
    """Write a file, all or nothing. Raises FlowError."""
    try:
        with Replacement(path) as file:
            file.write(data)
    except OSError as error:
        raise FlowError(f"cannot save {path}: {error.strerror}") from None


class Replacement:
    """A file written under a hidden name beside its target, which stays as it was until `publish`.

    If it `is_costly` to make again, and cannot be put in place, it keeps the hidden name, which a BoxError then gives.
    """

    def __init__(self, target: Path, *, is_costly: bool = False, mode: int = 0o666) -> None:
        self._is_costly, self._is_kept = is_costly, False
        self.target = target.resolve()
        self._draft = draft_beside(self.target)
        self.file: BinaryIO = open(self._draft, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115

    def publish(self) -> None:
        sync(self.file)
        self.file.close()
        try:
            move(self._draft, self.target)
        except OSError as error:
            if not self._is_costly:
                raise
            self._is_kept = True
            raise BoxError(f"cannot write {self.target}: {error.strerror}; the new one is {self._draft}") from None

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        if not self._is_kept:
            self._draft.unlink(missing_ok=True)

    def __enter__(self) -> BinaryIO:
        return self.file

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.publish()
        finally:
            self.discard()
