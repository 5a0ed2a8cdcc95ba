import json
from html.parser import HTMLParser

from tests.harness import box
from workbench.cli.main import main

NASTY = "<script>$x^$&\x01"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_a_page_has_every_kind_of_view_and_keeps_users_text_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n % 7},{n % 5},{NASTY}{n % 2}" for n in range(2500)]
    (tmp_path / "x.csv").write_text("\n".join([f"{NASTY},y,class", *rows]))
    boxes = {"in": box("read_file", path="x.csv"), "<b>": box("naive_bayes", "in"), "_e": box("bagging", "in")}
    boxes |= {"one": box("evaluate", "<b>"), "two": box("evaluate", "_e"), "k": box("stream_kmeans", "in")}
    boxes |= {"cut": box("discretize", "in"), "bags": box("baskets", "cut"), "swim": box("swim", "bags")}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "name": NASTY, "notes": NASTY, "boxes": boxes}))
    assert main(["run", "flow.json", "--html", "out/page.html"]) == 0
    page = Page((tmp_path / "out" / "page.html").read_text())
    assert not {"script", "b", "img", "link"} & set(page.tags) and all(link[0] == "#" for link in page.links)
    assert page.tags.count("svg") == 1 + 4 + 2 + 1 + 1 + 2, "flow, charts, scores, weights, scatter and histograms"
    assert page.tags.index("svg") < page.tags.index("table") and page.tags.count("a") == len(boxes), (
        "the picture is first"
    )
    wanted = {"Confusion", "Commonest, as a tree", "Operators", "the last 100 of 2,500 rows", "_e: accuracy"}
    assert wanted | {NASTY, NASTY[:-1], "<b>: accuracy"} <= set(page.texts)


def test_a_page_copes_with_no_scores_and_far_dates_and_names_no_folder(tmp_path):
    (tmp_path / "x.csv").write_text("day,n,class\n9999-12-31,1,a\n")
    boxes = {"in": box("read_file", path=str(tmp_path / "x.csv")), "none": box("filter", "in", where="false")}
    boxes |= {"later": box("compute", "in", formula="day + 1"), "out": box("write_file", "in", path="sub/o.csv")}
    boxes |= {"nb": box("naive_bayes", "none"), "score": box("evaluate", "nb")}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    assert main(["run", str(tmp_path / "flow.json"), "--html", str(tmp_path / "page.html")]) == 0
    text = (tmp_path / "page.html").read_text()
    assert "10000-01-01" in text and "x.csv" in text and tmp_path.name not in text
