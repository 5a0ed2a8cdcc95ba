import pytest

from workbench.catalog import CATALOG
from workbench.core.checkpoints import checkpointer, earlier_defaults
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.flow.flow_file import from_json
from workbench.core.run.run import Run


def test_each_earlier_default_is_a_setting_that_a_checkpoint_holds():
    for boxes in earlier_defaults.REPLACED.values():
        for run, settings in boxes.items():
            assert set(settings) <= set(CATALOG[run].params_model.model_fields) - CATALOG[run].free_parameters(), run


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
