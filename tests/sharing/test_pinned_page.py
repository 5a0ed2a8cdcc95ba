import json

import pytest

from tests.harness import box
from tests.sharing.test_page import NASTY, Page
from workbench import documents
from workbench.catalog import catalog_of
from workbench.cli.main import main
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Pin
from workbench.gui.model_types.grouping import grouped, interface_items, ungrouped
from workbench.layout.places import laid_out
from workbench.sharing.unpacking import unpack

BOXES = {"in": box("read_file", path="in.csv"), "kept": box("select", "in", columns=["n", "kind"])}
BOXES |= {"nb": box("naive_bayes", "kept"), "score": box("evaluate", "nb"), "last": box("filter", "in")}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "in.csv").write_text("name,n,kind\n" + "".join(f"secret{n},{n % 9},k{n % 2}\n" for n in range(200)))
    return tmp_path / "flow.json"


def page_of(path, pins=None):
    if pins is not None:
        path.write_text(json.dumps({"mmdl": 1, "boxes": BOXES, "pins": pins}))
    assert main(["run", str(path), "--html", str(path.with_suffix(".html"))]) == 0
    return Page(path.with_suffix(".html").read_text())


def test_a_page_has_the_pinned_views_alone_and_their_words_stay_text(path):
    pins = [{"box": "score", "view": "Confusion", "title": NASTY, "note": NASTY + "!"}, {"view": "Latest scores"}]
    page = page_of(path, pins)
    assert page.tags.count("table") == page.tags.count("section") == 2 and "script" not in page.tags
    assert {NASTY, NASTY + "!"} <= set(page.texts) and "secret" not in str(page.texts)


def test_a_pin_whose_view_has_gone_does_not_fall_on_a_table_of_rows(path):
    page = page_of(path, [{"box": "in", "view": "Rejected"}, {"box": "last", "view": "Plot"}, {"box": "gone"}])
    assert page.texts.count("Nothing to show.") == 3 and "secret" not in str(page.texts)


def test_a_pinned_answer_is_on_the_page_whole_and_in_its_order(path):
    ranking = box("sql", "in", query='SELECT name FROM "in" ORDER BY name DESC')
    path.write_text(json.dumps({"mmdl": 1, "boxes": {"in": BOXES["in"], "top": ranking}, "pins": [{"box": "top"}]}))
    names = [text for text in page_of(path).texts if text.startswith("secret")]
    assert names == sorted((f"secret{n}" for n in range(200)), reverse=True)


def test_pins_travel_in_an_archive(path, tmp_path):
    before = page_of(path, [{"box": "score", "view": "Confusion", "note": "As sent"}])
    assert main(["pack", str(path), str(tmp_path / "sent.zip"), "--data", "all"]) == 0
    (tmp_path / "there").mkdir()
    unpacked = unpack(tmp_path / "sent.zip", tmp_path / "there")
    assert documents.load(unpacked).pins == documents.load(path).pins
    cells = [
        texts[texts.index("score: Confusion") : texts.index("As sent")]
        for texts in (before.texts, page_of(unpacked).texts)
    ]
    assert cells[0] == cells[1] and "k1" in cells[0]


def test_pins_follow_their_boxes_into_a_model_type_and_out_again(path):
    page_of(path, [{"box": "score", "view": "Confusion"}, {"box": "score", "beside": True}])
    flow, boxes = laid_out(documents.load(path)), ["nb", "score"]
    packed, instance = grouped(flow, boxes, "Scored", "", [it for it in interface_items(flow, boxes) if it.is_chosen])
    documents.store(packed, path)
    texts = page_of(path).texts
    assert "Nothing to show." not in texts and {"scored: score: Confusion", "scored: score: Over time"} <= set(texts)
    assert ungrouped(packed, instance)[0].pins == flow.pins
    assert expand(packed, catalog_of(packed)).flow.pins[0] == Pin("scored › score", "Confusion")
