"""The README and docs/: links lead somewhere, and what a reader would type works."""

import json
import re
import runpy
import shlex
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import workbench
from tests.harness import box, run
from workbench.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
}
BLOCK = re.compile(r"(?ms)(?:`(?P<file>[\w.]+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```")
COMMAND = re.compile(r"(?m)^(?:workbench|python3 scripts/start\.py) +(?=[\w-])(.*)")


def blocks(page, language):
    return [block["text"] for block in BLOCK.finditer(PAGES[page]) if block["language"] == language]


def prose(page):
    return BLOCK.sub("", PAGES[page])


def anchors(page):
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in re.findall(r"(?m)^#+ (.*)", prose(page))}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It has the samples where a clone has them."""
    shutil.copytree(ROOT / "assets", tmp_path / "assets")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def follow(page):
    """Saves the page's files and runs its commands, in order."""
    commands = 0
    for block in BLOCK.finditer(PAGES[page]):
        if block["file"]:
            Path(block["file"]).write_text(block["text"], "utf-8")
        for line in COMMAND.findall(block["text"]) if block["language"] == "sh" else ():
            try:
                status = main(shlex.split(line, comments=True))
            except SystemExit as leaving:
                status = leaving.code
            assert status == 0, line
            commands += 1
    assert commands


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            path = ((ROOT / page).parent / target).resolve() if target else ROOT / page
            if not path.exists() or (heading and heading not in anchors(path.relative_to(ROOT).as_posix())):
                broken.append(f"{page}: {target}#{heading}")
    assert not broken


def test_every_script_that_is_named_exists():
    named = {name for text in PAGES.values() for name in re.findall(r"\b(?:scripts|benchmarks|tests)/\w+\.py", text)}
    assert named and not [name for name in named if not (ROOT / name).is_file()]


def test_the_contents_list_every_page():
    listed = {f"docs/{name}" for name in re.findall(r"\]\(([\w-]+\.md)\)", PAGES["docs/README.md"])}
    assert listed == PAGES.keys() - {"README.md", "docs/README.md"}


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "evaluate: accuracy"),
        ("docs/tutorial.md", "jam → scone"),
        ("docs/profile.md", "salary (number, relevance"),
        ("docs/install.md", "bayes: learnt 400 rows"),
        ("docs/unattended.md", "bayes: learnt 400 rows"),
        ("docs/flows.md", "save: wrote 400 rows"),
    ],
)
def test_the_commands_of_a_page_work(page, printed, folder, capsys):
    follow(page)
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("docs/language.md", "sql"), ids=lambda it: it[:24])
def test_each_flow_in_the_language_runs_and_gives_rows(text, folder):
    Path("a.mmdl").write_text(text, "utf-8")
    assert all(status["rows_out"] for status in workbench.run("a.mmdl")["boxes"].values())


@pytest.mark.parametrize(("page", "made"), [("docs/python.md", "results"), ("docs/writing-a-box.md", "Jumps")])
def test_the_python_runs_and_its_assertions_hold(page, made, folder):
    Path("manual.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    assert made in runpy.run_path("manual.py")


def test_every_public_name_is_listed():
    listed = re.findall(r"`(\w+)`", PAGES["docs/python.md"].partition("They are typed")[0])
    assert sorted(listed) == sorted(workbench.__all__)


def excerpts():
    """Boxes that are shown without the rest of their flow, with their names or without."""
    for name in ("alerts", "changes", "clusters", "evaluate", "histograms", "learners", "sequences", "windows"):
        for text in blocks(page := f"docs/{name}.md", "json"):
            if '"run"' in text:
                yield pytest.param(json.loads(f'{{"it": {text}}}' if text[0] == "{" else f"{{{text}}}"), id=page)


@pytest.mark.parametrize("boxes", list(excerpts()))
def test_each_excerpt_of_a_flow_runs(boxes, folder):
    draw, count = np.random.default_rng(0), 200
    rows = pa.table(
        {"time": [datetime(2026, 1, 1) + timedelta(seconds=n) for n in range(count)]}
        | {name: draw.uniform(0, 90, count) for name in ("temp", "ms", "status", "price")}
        | {name: draw.choice(["a", "b"], count) for name in ("room", "shop", "symbol", "label")}
    )
    given = {"rows": rows}
    for spec in boxes.values():
        for stream in spec["on"] if isinstance(spec["on"], list) else [spec["on"]]:
            if (name := stream.partition(".")[0]) not in boxes:
                given[name] = box("naive_bayes", "rows") if name in ("bayes", "bags") else rows
    outcome = run(given | boxes)
    assert all(outcome.box(name).summary() or len(outcome[name]) for name in boxes)
