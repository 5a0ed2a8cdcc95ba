"""Changes, as marks on the curves of a run."""

from dataclasses import dataclass

MOST_MARKS = 200
"""Only this many of a detector's latest changes are drawn."""

Marks = tuple[tuple[float, str], ...]


@dataclass(frozen=True)
class Changes:
    """What a stream is `about` if each of its rows is a change that this box has found."""

    box: str
