"""Rewrite docs/boxes.md from the boxes' declarations."""

from pathlib import Path

from workbench.cli.reference import markdown

(Path(__file__).resolve().parents[1] / "docs" / "boxes.md").write_text(markdown(), "utf-8", newline="\n")
