"""Reading a zip file that anyone may have made."""

import zipfile
from pathlib import Path
from typing import IO, Any


class ZipReader(zipfile.ZipFile):
    """It never unpacks more than is asked for. Damage is BadZipFile, or zlib.error or EOFError within a member."""

    def __init__(self, file: Path | IO[bytes]) -> None:
        try:
            super().__init__(file)
        except (NotImplementedError, ValueError) as error:
            raise zipfile.BadZipFile(error) from None

    def open(self, name: str | zipfile.ZipInfo, *others: Any, **options: Any) -> IO[bytes]:
        member = name if isinstance(name, zipfile.ZipInfo) else self.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile sets those no limit
            raise zipfile.BadZipFile("it is not packed by Deflate, the usual method; unpack it with another program")
        if member.header_offset < 0:
            raise zipfile.BadZipFile("a member starts before the file does")
        try:
            return super().open(member, *others, **options)
        except (RuntimeError, ValueError, OverflowError) as error:
            raise zipfile.BadZipFile(error) from None

    def read(self, name: str | zipfile.ZipInfo, pwd: bytes | None = None) -> bytes:
        """Python's own would unpack up to a gigabyte before it heeded the stated size."""
        with self.open(name) as member:
            return b"".join(iter(lambda: member.read(1 << 20), b""))
