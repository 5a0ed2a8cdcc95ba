import pytest

from workbench.catalog import CATALOG
from workbench.core.checkpoints import checkpointer, earlier_defaults
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.flow.flow_file import from_json
from workbench.core.run.run import Run


def test_each_earlier_default_is_a_setting():
    for boxes in earlier_defaults.REPLACED.values():
        for run, settings in boxes.items():
            assert set(settings) <= set(CATALOG[run].params_model.model_fields), run


def test_a_history_that_resumes_from_the_first_edition_keeps_a_changed_input_as_new(tmp_path, monkeypatch):
    def kept(lines, saved):
        (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in lines))
        boxes = {"rows": {"run": "read_file", "using": {"path": "rows.csv"}}, "it": {"run": "history", "on": "rows"}}
        last = Run(from_json({"mmdl": 1, "boxes": boxes}, tmp_path), CATALOG, checkpoints=saved).execute()
        assert not last.problems
        return last.boxes["it"].summary

    rows = [(x, 5) for x in range(200)]
    with monkeypatch.context() as then:
        then.setattr(checkpointer, "EDITION", 1)
        kept(rows, Checkpoints(tmp_path / "saved"))
    kept([*rows, (200, 5)], None)
    assert kept([*rows, (200, 6)], Checkpoints(tmp_path / "saved")).startswith("keeps 202 rows")


@pytest.mark.parametrize(("afresh", "kept"), [(False, "kept 4 of 6 rows"), (True, "kept 6 of 6 rows")])
def test_a_run_keeps_the_defaults_that_it_began_with_through_every_resume(afresh, kept, tmp_path, monkeypatch):
    def summary(lines, afresh=False, **using):
        with (tmp_path / "rows.csv").open("a") as file:
            file.write(lines)
        boxes = {
            "rows": {"run": "read_file", "using": {"path": "rows.csv"}},
            "it": {"run": "filter", "on": "rows", "using": using},
        }
        flow = from_json({"mmdl": 1, "boxes": boxes}, tmp_path)
        last = Run(flow, CATALOG, checkpoints=Checkpoints(tmp_path / "saved", afresh=afresh)).execute()
        assert not last.problems
        return last.boxes["it"].summary

    with monkeypatch.context() as then:
        then.setattr(checkpointer, "EDITION", 1)
        summary("x,y\n1,5\n2,5\n", where="x > 1")
    monkeypatch.setitem(earlier_defaults.REPLACED[1], "filter", {"where": "x > 1"})
    summary("0,5\n3,5\n", afresh)
    assert summary("4,5\n5,5\n") == kept
