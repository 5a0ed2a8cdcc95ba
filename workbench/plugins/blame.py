"""Saying where in a plug-in something went wrong."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workbench.core.base.errors import BoxError

_OURS = str(Path(__file__).parent)


class CodePlace(NamedTuple):
    file: str
    line: int | None = None

    def fault(self, message: str) -> BoxError:
        return BoxError(f"{message} ({self.file}{f', line {self.line}' if self.line else ''})")


@contextmanager
def blaming(place: CodePlace) -> Iterator[None]:
    """Whatever a plug-in raises becomes a BoxError about the last line that it reached in this file."""
    try:
        yield
    except SyntaxError as error:
        raise CodePlace(error.filename or place.file, error.lineno).fault(f"SyntaxError: {error.msg}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        theirs = [frame for frame in frames if not frame.filename.startswith((_OURS, "<frozen"))]
        own = [frame for frame in theirs if frame.filename == place.file] or theirs[:1]
        reached = CodePlace(own[-1].filename, own[-1].lineno) if own else place
        raise reached.fault(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__) from error
