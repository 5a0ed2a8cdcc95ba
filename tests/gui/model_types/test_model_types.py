"""Making, opening and copying model types on the canvas."""

from dataclasses import replace

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtWidgets import QDialog

import workbench
from tests.harness import box
from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.box.params import describe
from workbench.core.flow import trust
from workbench.core.flow.flow_file import to_json
from workbench.gui.editing import drawing
from workbench.gui.model_types.grouping import grouped, interface_items, ungrouped
from workbench.layout.places import laid_out

CHAIN = {
    "sea": box("generate_classes", rows=300),
    "some": box("filter", "sea", where="x1 > 2"),
    "fewer": box("filter", "some", where="x2 > 2"),
    "bayes": box("naive_bayes", {"learn": "fewer", "classify": "sea"}, window=50),
    "score": box("evaluate", "bayes"),
}


def answer(monkeypatch, name=None, act=lambda dialog: None):
    def fill_in(dialog):
        dialog.name.setText(name or dialog.name.text())
        act(dialog)
        dialog.go.click()
        assert dialog.problem.isHidden(), dialog.problem.text()
        return dialog.result()

    monkeypatch.setattr(QDialog, "exec", fill_in)


def result(flow, stream="score"):
    return workbench.Flow(to_json(flow)).run(stream)[stream].to_pydict()


def test_a_selection_becomes_a_model_type_that_can_be_reused_opened_and_changed(analyst, tmp_path, monkeypatch):
    analyst.open(tmp_path / "a.json", CHAIN)
    tab, document, before = analyst.tab, analyst.document, result(analyst.document.flow)
    tab.diagram.select("some", "fewer", "bayes")
    answer(monkeypatch, "Picky")
    analyst.shortcut("Ctrl+G")
    assert list(document.flow.boxes) == ["sea", "picky", "score"] and not analyst.problems()
    assert list(tab.settings.form.editors) == ["some_where", "fewer_where", "window", "sort_by_time", "start_from"]
    assert tab.box_list.item(1).text() == "Picky" and result(document.flow)["accuracy"] == before["accuracy"]
    tab.box_list.item(1).setSelected(True)
    document.history.undo(), document.history.redo()
    analyst.set("picky", window="20")
    analyst.shortcut("Ctrl+D")
    tab.diagram.select("picky")
    tab.settings.form.open.click()
    assert document.flow.boxes["bayes"].using == {"window": 20} and "Picky is open" in tab.types.banner.text()
    analyst.set("bayes", slide="5")
    answer(monkeypatch)
    tab.types.banner.button.click()
    assert document.flow.model_types["Picky"].boxes["bayes"].using == {"window": 50, "slide": 5}
    assert document.flow.boxes["picky"] == document.flow.boxes["picky_2"] and not tab.types.banner.text()
    analyst.run()
    assert tab.controls.shown.boxes["picky_2"].rows_out == 300
    document.save(tmp_path / "a.json")
    assert documents.load(tmp_path / "a.json").model_types == document.flow.model_types


@pytest.mark.parametrize("boxes", [["some"], ["sea", "some"], ["bayes", "score"], ["fewer", "bayes"], list(CHAIN)])
def test_grouping_and_opening_gives_back_the_same_boxes(boxes, tmp_path):
    flow = laid_out(workbench.Flow({"mmdl": 1, "boxes": CHAIN})._flow)
    made, instance = grouped(flow, boxes, "T", "", [it for it in interface_items(flow, boxes) if it.is_chosen])
    again, _ = ungrouped(made, instance)
    assert again.boxes == flow.boxes and len(set(again.canvas.values())) == len(CHAIN)


@pytest.mark.parametrize("instance", ["strict", "voters"])
def test_opening_and_closing_an_instance_changes_nothing_that_others_rely_on(instance):
    def declared(flow):
        kind = catalog_of(flow)[flow.boxes[instance].run]
        return [it.name for it in kind.inputs], [it.name for it in kind.outputs], repr(describe(kind.params_model))

    flow = documents.load(examples.locate("model_types"))
    loose, opened = ungrouped(flow, instance)
    chosen = [it for it in interface_items(loose, opened.names, opened) if it.is_chosen]
    again, _ = grouped(loose, opened.names, opened.spec.run, "", chosen, opened)
    assert declared(again) == declared(flow) and again.canvas == flow.canvas
    assert set(again.arrows(catalog_of(again))) == set(flow.arrows(catalog_of(flow)))
    assert again.boxes[instance].using == flow.boxes[instance].using


def test_what_cannot_be_a_model_type_is_explained_and_a_path_stays_with_the_instance():
    boxes = CHAIN | {"save": box("write_file", "bayes", path="out.csv")}
    flow = laid_out(workbench.Flow({"mmdl": 1, "boxes": boxes})._flow)
    with pytest.raises(FlowError, match="fewer lies between them"):
        interface_items(flow, ["some", "bayes"])
    chosen = [it for it in interface_items(flow, ["bayes", "save"]) if it.is_chosen]
    with pytest.raises(FlowError, match="already a box"):
        grouped(flow, ["bayes", "save"], "Filter", "", chosen)
    with pytest.raises(FlowError, match="read different streams"):
        grouped(
            flow, ["bayes", "save"], "T", "", [it._replace(name="x") if it.side == "inputs" else it for it in chosen]
        )
    assert grouped(flow, ["bayes", "save"], "T", "", chosen)[0].boxes["t"].using == {"path": "out.csv"}


def test_a_copy_takes_its_definitions_along_and_trust_covers_them(analyst):
    flow = laid_out(documents.load(examples.locate("bayes_in_sql")))
    part = drawing.part_of(flow, ["in_sql"], [])
    assert part.aggregates == flow.aggregates and not drawing.part_of(flow, ["built_in"], []).aggregates
    assert drawing.pasted(analyst.document.flow, part).model_types == flow.model_types
    other = replace(flow, model_types={"SqlBayes": "another"})
    with pytest.raises(FlowError, match="another model type called SqlBayes"):
        drawing.pasted(other, part)
    trust.mark_own(flow)
    assert trust.is_own(flow) and not trust.is_own(other)
