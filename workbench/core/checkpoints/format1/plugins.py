"""The rules for plug-ins. Their own attributes were already bytes, in the form that they still have."""

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import USERS_BOXES, Sections, rule, section


@rule(USERS_BOXES, "object")
def _plug_in(old: Old) -> Sections:
    box = section("plug-in box", old, "_digest", summary=old._line, attributes=old.object.column(0)[0].as_py())
    if "_windows" in vars(old):
        return box + section("plug-in aggregate", old, "_windows _rows _history _latest _reports")
    return box + section("plug-in transform", old, "_taken _kept")
