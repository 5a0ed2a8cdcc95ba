import io
from dataclasses import dataclass

import pytest

from tests.harness import box, plan_of
from tests.plugins.test_boxes import ROWS, Members, RunningTotal, extra
from workbench import Transform
from workbench.conformance import checks
from workbench.core.base.errors import RunError


@dataclass
class Seen:
    kinds: set


class Firsts(Transform):
    def start(self):
        self.seen = Seen(set())

    def keep(self, rows):
        return [kind not in self.seen.kinds and not self.seen.kinds.add(kind) for kind in rows["kind"].to_pylist()]


class Writing(Transform):
    def start(self):
        self.file = io.StringIO()

    def keep(self, rows):
        return [True] * len(rows)


def check(kind, folder):
    (name,) = known = extra(kind)
    boxes = {"rows": ROWS, "it": box(name, "rows")}
    checks.resuming_changes_nothing(checks.Subject(lambda *_: plan_of(boxes, folder=folder, extra=known), "it"))


@pytest.mark.parametrize("kind", [RunningTotal, Members, Firsts])
def test_a_plug_in_resumes_with_no_code_for_it(kind, tmp_path):
    check(kind, tmp_path)


def test_one_that_holds_more_than_data_is_named(tmp_path):
    with pytest.raises(RunError, match=r"it: cannot be saved in a checkpoint, because file holds a _io.StringIO"):
        check(Writing, tmp_path)
