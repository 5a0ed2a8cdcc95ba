"""Rolling an output over to a new file by size, rows or time."""

import re
from dataclasses import dataclass
from pathlib import Path

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import parse_duration, parse_size


@dataclass(frozen=True)
class Roll:
    """One of the three is set."""

    nbytes: int | None = None
    rows: int | None = None
    seconds: float | None = None


def parse_roll(written: str) -> Roll:
    text = written.strip()
    rows = re.fullmatch(r"([0-9][0-9,]{0,18}) ?rows?", text)
    roll = Roll(
        parse_size(text) if text[-1:] in "Bb" else None,
        int(rows[1].replace(",", "")) if rows else None,
        parse_duration(text),
    )
    if not (roll.nbytes or roll.rows or roll.seconds):
        raise BoxError(
            f'roll must be a size, a number of rows or a time, such as 100MB, 5000 rows or 1 h; not "{text}"', "roll"
        )
    return roll


class Parts:
    """The files NAME-part000001.csv and so on. Numbers go on from those of earlier runs, so none is overwritten."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = rf"{re.escape(path.stem)}-part([0-9]{{6,}})"
        self._name = re.compile(self._start + re.escape(path.suffix))

    def numbered(self, number: int) -> Path:
        return self._path.with_stem(f"{self._path.stem}-part{number:06}")

    def numbers(self) -> list[int]:
        return sorted(
            int(match[1]) for path in self._path.parent.iterdir() if (match := self._name.fullmatch(path.name))
        )

    def files_from(self, first: int) -> list[Path]:
        """The parts from this number on, with what Stop has left of any."""
        name = re.compile(rf"{self._start}(?:\.partial[0-9]*)?{re.escape(self._path.suffix)}")
        return [
            path for path in self._path.parent.iterdir() if (it := name.fullmatch(path.name)) and int(it[1]) >= first
        ]

    def includes(self, resolved: Path) -> bool:
        return resolved.parent == self._path.parent.resolve() and bool(self._name.fullmatch(resolved.name))

    def prune(self, keep: int, below: float) -> None:
        for number in (number for number in self.numbers()[:-keep] if number < below):
            self.numbered(number).unlink(missing_ok=True)
