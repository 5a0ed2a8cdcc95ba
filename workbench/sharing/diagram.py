"""A flow's boxes, arrows and notes as SVG, placed as on its canvas."""

import textwrap
from collections.abc import Iterator
from html import escape

from workbench.catalog import catalog_of
from workbench.core.base.figures import shortened
from workbench.core.flow.flow import Flow, Note
from workbench.layout.cards import FOOT, Card, Point, cards_of
from workbench.layout.places import laid_out

_WIDTH, _MARGIN = 170, 16
_NOTE_WIDTH, _NOTE_LETTERS, _LINE = 220, 34, 16
_NAME_LETTERS = 20


def diagram(flow: Flow) -> str:
    flow = laid_out(flow)
    cards, parts = cards_of(flow), list[str]()
    areas = [(*flow.canvas[name], _WIDTH, _height(card)) for name, card in cards.items()]
    for note in flow.canvas_notes:
        areas.append((*note.at, _NOTE_WIDTH, _LINE * (len(_lines(note)) + 1)))
        parts += _note(note, areas[-1][3])
    for arrow in (it for it in flow.arrows(catalog_of(flow)) if it.source in cards):
        (x, y), (to_x, to_y) = flow.canvas[arrow.source], flow.canvas[arrow.target]
        x, y = x + _WIDTH, y + cards[arrow.source].depth_of(arrow.output, is_output=True)
        to_y, bend = to_y + cards[arrow.target].depth_of(arrow.input, is_output=False), max(30, abs(to_x - x) / 2)
        parts += [
            f'<path class="arrow" d="M{x} {y}C{x + bend} {y} {to_x - bend} {to_y} {to_x - 7} {to_y}"/>',
            f'<path class="head" d="M{to_x} {to_y}l-8 -4v8z"/>',
        ]
    for number, (name, card) in enumerate(cards.items()):
        parts += [f'<a href="#box{number}">', *_box(name, flow.boxes[name].run, card, flow.canvas[name]), "</a>"]
    left, top = (min((area[axis] for area in areas), default=0) - _MARGIN for axis in (0, 1))
    right, bottom = (max((area[axis] + area[axis + 2] for area in areas), default=0) + _MARGIN for axis in (0, 1))
    frame = f'viewBox="{left} {top} {right - left} {bottom - top}" style="width: {right - left}px"'
    return f'<svg class="flow" role="img" aria-label="The flow" {frame}>{"".join(parts)}</svg>'


def _height(card: Card) -> int:
    """Without the foot, where the window shows a box's state."""
    return card.height - FOOT + 8


def _box(name: str, run: str, card: Card, at: Point) -> Iterator[str]:
    x, y = at
    yield f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_height(card)}" rx="7"/>'
    yield _text(x + 10, y + 19, shortened(name, _NAME_LETTERS), "name")
    yield _text(x + 10, y + 35, run, "small")
    for ports, is_output in ((card.inputs, False), (card.outputs, True)):
        for port in (port for port in ports if port not in card.folded):
            depth = y + card.depth_of(port, is_output=is_output) + 4
            yield _text(x + _WIDTH - 6, depth, port, "small end") if is_output else _text(x + 6, depth, port, "small")


def _lines(note: Note) -> list[str]:
    return [line for paragraph in note.text.splitlines() for line in textwrap.wrap(paragraph, _NOTE_LETTERS) or [""]]


def _note(note: Note, height: float) -> Iterator[str]:
    x, y = note.at
    yield f'<rect class="note" x="{x}" y="{y}" width="{_NOTE_WIDTH}" height="{height}">'
    yield f"<title>{escape(note.text)}</title></rect>"
    yield from (_text(x + 8, y + 3 + _LINE * number, line, "") for number, line in enumerate(_lines(note), 1))


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(text)}</text>'
