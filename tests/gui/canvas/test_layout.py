import random
from itertools import combinations
from pathlib import Path

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box
from workbench import documents, examples
from workbench.catalog import CATALOG, catalog_of
from workbench.core.flow.flow_file import from_json
from workbench.gui.editing.drawing import tidied
from workbench.layout.cards import cards_of

TWO_SOURCES = {
    "rows": box("generate_classes"),
    "tills": box("generate_baskets"),
    "bayes": box("naive_bayes", "rows"),
    "swim": box("swim", "tills"),
    "bagging": box("bagging", "rows"),
    "itemsets": box("itemsets", "tills"),
    "clusters": box("stream_kmeans", "rows"),
    "lossy": box("lossy_counting", "tills"),
}


def tidy(boxes):
    return tidied(from_json({"mmdl": 1, "boxes": boxes}, Path()))


def crossings(flow):
    """The pairs of arrows that cross, each taken as a straight line between its ports."""

    def end(name, port, is_output):
        x, y = flow.canvas[name]
        return complex(x + 176 * is_output, y + cards[name].depth_of(port, is_output=is_output))

    def parts(line, other):
        first, second = (((point - line[0]) * (line[1] - line[0]).conjugate()).imag for point in other)
        return first * second < 0

    cards, arrows = cards_of(flow), flow.arrows(catalog_of(flow))
    lines = [(end(it.source, it.output, True), end(it.target, it.input, False)) for it in arrows]
    return sum(parts(one, other) and parts(other, one) for one, other in combinations(lines, 2))


def overlaps(flow):
    cards = cards_of(flow)
    spans = [(x, y, y + cards[name].height) for name, (x, y) in flow.canvas.items()]
    return any(abs(a[0] - b[0]) < 200 and a[1] < b[2] + 14 and b[1] < a[2] + 14 for a, b in combinations(spans, 2))


def test_two_sources_with_three_readers_each_stand_side_by_side_and_can_be_read(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", TWO_SOURCES)
    flow = analyst.document.flow
    assert flow.canvas["rows"][0] < flow.canvas["bayes"][0] < flow.canvas["tills"][0] < flow.canvas["swim"][0]
    assert not crossings(flow) and analyst.tab.canvas.transform().m11() > 0.7


def test_selecting_a_box_does_not_enlarge_it_and_its_ports_stay_on_it(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {run: box(run) for run in CATALOG})
    items = analyst.tab.diagram.boxes.values()
    before = [item.sceneBoundingRect() for item in items]
    analyst.shortcut("Ctrl+A")
    assert all(item.isSelected() for item in items) and before == [item.sceneBoundingRect() for item in items]
    assert all(item.rect().contains(port.pos()) for item in items for port in item.shown())
    assert not any(one.intersects(other) for one, other in combinations(before, 2))


def test_a_box_that_is_added_over_another_makes_way(analyst):
    for run in ("filter", "naive_bayes", "swim"):
        analyst.tab.edit_menu.add_box(run, (20, 30))
    assert analyst.document.flow.canvas["filter"] == (20, 30) and not overlaps(analyst.document.flow)


@pytest.mark.parametrize("seed", range(20))
def test_branches_do_not_cross_whatever_the_order_of_their_boxes_and_ports(seed):
    draw, boxes = random.Random(seed), {f"source{n}": box("generate_classes") for n in range(3)}
    ports = list(boxes)
    for name in (f"split{n}" for n in range(25)):
        boxes[name] = box("split", draw.choice(ports))
        ports += [name, f"{name}.rest"]
    flow = tidy(dict(draw.sample(list(boxes.items()), len(boxes))))
    assert not crossings(flow) and not overlaps(flow)


def test_branches_that_meet_are_ordered_by_the_ports_at_which_they_do():
    sources = {"a": box("generate_classes"), "b": box("generate_classes")}
    between = {"first": box("filter", "a"), "second": box("filter", "b"), "tap": box("histogram", "a")}
    assert not crossings(tidy(sources | between | {"both": box("join", {"left": "second", "right": "first"})}))


@pytest.mark.parametrize("seed", range(20))
def test_any_wiring_is_laid_out_without_overlaps_even_with_cycles_and_wrong_ports(seed):
    draw, names = random.Random(seed), [f"b{n}" for n in range(20)]
    ends = [*names, "missing", "b0.nonsense"]
    ports = ["learn", "classify", "labels", "reset", "unknown"]
    wiring = [{port: draw.choice(ends) for port in draw.sample(ports, draw.choice([0, 1, 1, 1, 5]))} for _ in names]
    flow = tidy({name: box("naive_bayes", on) for name, on in zip(names, wiring, strict=True)})
    assert flow.canvas.keys() == set(names) and not overlaps(flow)


def test_no_example_has_crossings_once_tidied():
    flows = {name: tidied(documents.load(path)) for name, path in examples.examples().items()}
    assert not {name: crossings(flow) for name, flow in flows.items() if crossings(flow) or overlaps(flow)}
