"""What a history knows of itself: its columns, and the numbers of the rows of each source that it has met."""

import base64
import json
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.files import Replacement
from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, record
from workbench.core.history.columns import wider
from workbench.core.history.store import stored_schema
from workbench.core.rows.batch import END, Stream

FORMAT_VERSION = 1
NAME = "history.json"


@record("history piece")
@dataclass
class NumberedPiece:
    """From this `position` of the input on, a row's number is its position plus `shift`, while that is below `stop`."""

    position: Annotated[int, Field("position")]
    shift: Annotated[int, Field("shift", most=END // 2)]
    stop: Annotated[int, Field("stop", least=1)] = END

    @property
    def is_in_range(self) -> bool:
        return 0 <= self.position <= END // 2 and abs(self.shift) <= END // 2 and 1 <= self.stop <= END


@record("history origin")
@dataclass
class InputOrigin:
    """`beginnings` has the `Source.beginning` of each source behind the box."""

    beginnings: Annotated[list[list[str]], Field("beginnings")]
    pieces: Annotated[list[NumberedPiece], Field("pieces")] = field(default_factory=list)

    @after_restore
    def _check(self) -> None:
        insist(all(a.position < b.position for a, b in pairwise(self.pieces)), "pieces")

    def is_like(self, beginnings: list[list[str]]) -> bool:
        return len(beginnings) == len(self.beginnings) and all(
            ours and theirs and ours[: len(theirs)] == theirs[: len(ours)]
            for ours, theirs in zip(self.beginnings, beginnings, strict=True)
        )

    def owns(self, numbers: Ints) -> NDArray[np.bool_]:
        """Which of these numbers are given to the origin's rows."""
        owned, until = np.zeros(len(numbers), np.bool_), END
        for piece in reversed(self.pieces):
            owned |= (piece.position + piece.shift <= numbers) & (numbers < min(piece.stop, until + piece.shift))
            until = piece.position
        return owned

    def piece_at(self, position: int) -> tuple[int, int] | None:
        """The shift there, and the position at which it ends. None if that position has no number yet."""
        until = END
        for piece in reversed(self.pieces):
            if piece.position <= position:
                until = min(until, piece.stop - piece.shift)
                return (piece.shift, until) if position < until else None
            until = piece.position
        return None


@dataclass
class Ledger:
    """At most one piece is open-ended. Inputs that have rows in common share those rows' numbers."""

    schema: pa.Schema
    origins: list[InputOrigin] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """The columns that the oldest rows lack, and which therefore cannot tell rows apart."""

    @classmethod
    def load(cls, folder: Path) -> "Ledger | None":
        try:
            saved = json.loads((folder / NAME).read_bytes())
            if saved["version"] > FORMAT_VERSION:
                raise BoxError(f"{folder} was written by a newer workbench", "path")
            origins = pydantic.TypeAdapter(list[InputOrigin]).validate_python(saved["origins"])
            if not all(piece.is_in_range for origin in origins for piece in origin.pieces):
                raise ValueError("a row's number is out of range")
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved["schema"])))
            return cls(schema, origins, pydantic.TypeAdapter(list[str]).validate_python(saved.get("added", [])))
        except FileNotFoundError:
            return None
        except (pydantic.ValidationError, RecursionError):
            raise BoxError(f"{folder / NAME} is damaged; choose another path", "path") from None
        except (ValueError, TypeError, KeyError, OSError, pa.ArrowException) as error:
            raise BoxError(f"cannot read {folder / NAME} ({error}); choose another path", "path") from None

    def save(self, folder: Path) -> None:
        schema = base64.b64encode(self.schema.serialize()).decode()
        with Replacement(folder / NAME) as file:
            saved = {"version": FORMAT_VERSION, "schema": schema, "origins": list(map(asdict, self.origins))}
            file.write(json.dumps(saved | {"added": self.added}).encode())

    def columns_with(self, given: Stream) -> pa.Schema | None:
        """An input's columns, each wide enough for the rows kept too. None if it lacks one, or has another kind."""
        stored = stored_schema(given)
        own = len(stored) - len(given.schema)
        columns = [
            wider(self.schema.field(name), it) if name in self.schema.names else it
            for name, it in zip(stored.names[own:], given.schema, strict=True)
        ]
        if (
            any(it is None for it in columns)
            or self.schema.names[:own] != stored.names[:own]
            or set(self.schema.names) - set(stored.names)
        ):
            return None
        return pa.schema(
            [it.with_name(name) for it, name in zip(columns, given.schema.names, strict=True) if it is not None],
            given.schema.metadata,
        )

    def added_with(self, stored: pa.Schema) -> list[str]:
        return [name for name in stored.names if name in self.added or name not in self.schema.names]

    def origin_like(self, beginnings: list[list[str]], oldest: int) -> InputOrigin:
        """The origin with these beginnings, which may be new. Others with no row from `oldest` on are forgotten."""
        found = next((origin for origin in self.origins if origin.is_like(beginnings)), InputOrigin(beginnings))
        found.beginnings = [max(pair, key=len) for pair in zip(found.beginnings, beginnings, strict=True)]
        self.origins = [
            origin
            for origin in self.origins
            if origin is not found and all(origin.beginnings) and any(it.stop > oldest for it in origin.pieces)
        ] + [found]
        return found

    def first_numbers(self) -> list[int]:
        return [piece.position + piece.shift for origin in self.origins for piece in origin.pieces]

    def renumber(self, origin: InputOrigin, piece: NumberedPiece, highest: int) -> None:
        """Give an origin's rows new numbers from some position on. No other rows will get one above `highest`."""
        for other in (other for each in self.origins for other in each.pieces):
            other.stop = min(other.stop, highest + 1)
        kept = [other for other in origin.pieces if other.position < piece.position]
        if kept and kept[-1].shift == piece.shift and origin.piece_at(piece.position - 1):
            piece.position = kept.pop().position
        origin.pieces = [*kept, piece]
