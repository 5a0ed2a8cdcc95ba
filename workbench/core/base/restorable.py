"""How the parts of a box tell a checkpoint what to save.

By default every attribute is saved, if it is plain data or an instance of one of our classes. Functions, paths and
parameters are not state: a restored box keeps those that it was built with. The classes here are for all the rest.
"""

from typing import Any, ClassVar, NamedTuple

Saved = dict[str, Any]


class Unchanging:
    """No row changes it, so the one that a box is built with will do."""


class Restorable:
    """It has attributes that are `unsaved`, or state outside its attributes. A subclass names only its own."""

    unsaved: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def all_unsaved(cls) -> set[str]:
        return {name for each in cls.__mro__ for name in vars(each).get("unsaved", ())}

    def snapshot(self) -> Saved:
        """It is copied at once, and must change no later output. Raises BoxError if there can be none."""
        left_out = self.all_unsaved()
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def restore(self, saved: Saved) -> None:
        """Take over a snapshot. Raises BoxError, having changed no file, if the run cannot go on from it."""
        vars(self).update(saved)


class Recovery(NamedTuple):
    """What a box is told, before it opens, in a run that saves checkpoints.

    `token` is the same at every resume. If it `is_replayed`, the rows that followed the checkpoint will come again.
    Checkpoints that do not `last` go with the run. `extent` is the box's own, from when the last run closed it.
    """

    token: str
    is_replayed: bool
    lasts: bool
    is_resuming: bool = False
    extent: int | None = None
