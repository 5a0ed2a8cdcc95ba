"""Errors that are meant for the analyst: each names the box, the field and, where there is one, the fix."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a flow or a run. `box` is None when it concerns the whole flow."""

    box: str | None
    message: str
    field: str | None = None

    @classmethod
    def of(cls, box: str | None, error: Exception) -> "Problem":
        """The problem for any exception that a box may raise."""
        return cls(box, explain(error), getattr(error, "field", None))

    def __str__(self) -> str:
        return f"{self.box}: {self.message}" if self.box else self.message


class BoxError(Exception):
    """Raised by a box about its parameters or its data. The compiler or the engine adds the box's name."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class FlowError(Exception):
    """The flow is wrong, and nothing has run."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = tuple(Problem(None, p) if isinstance(p, str) else p for p in problems)
        super().__init__("\n".join(map(str, self.problems)))

    def __reduce__(self) -> tuple[type, tuple[Problem, ...]]:
        return type(self), self.problems


class RunError(Exception):
    """The run failed. Files that it would have replaced are as they were."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem

    def __reduce__(self) -> tuple[type, tuple[Problem]]:
        return type(self), (self.problem,)


def explain(error: Exception) -> str:
    """A message for anything a box may raise."""
    if isinstance(error, BoxError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
    return f"internal error ({type(error).__name__}: {error})"


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else the first few."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6):
        return f'; did you mean "{by_folded[close[0]]}"?'
    if not by_folded:
        return ""
    names = list(by_folded.values())
    return f"; choose from {', '.join(names[:15])}{', …' if len(names) > 15 else ''}"
