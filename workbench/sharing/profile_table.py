"""A profile as HTML: a line for each column, with a small picture of its distribution."""

from html import escape

from workbench.core.box.profiles import Portrait, Profile
from workbench.core.box.views import COLOURS

_MOST_COLUMNS = 1000
_WIDTH, _HEIGHT = 120, 26


def profile_table(view: Profile) -> str:
    shown = view.portraits[:_MOST_COLUMNS]
    cut = f"the first {len(shown):,} of {len(view.portraits):,} columns" if len(shown) < len(view.portraits) else ""
    heads = ["column", "type", "distribution", "values", "remarks"]
    if view.target is not None:
        heads.insert(3, f"relevance to {view.target}")
    head = "".join(f"<th>{escape(it)}</th>" for it in heads)
    body = "\n".join(_line(it, is_ranked=view.target is not None) for it in shown)
    return (
        f"<h3>{escape(view.title)} <small>{cut}</small></h3>"
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _line(portrait: Portrait, *, is_ranked: bool) -> str:
    cells = [f"<td>{it}</td>" for it in (escape(portrait.column), escape(portrait.type), _picture(portrait))]
    if is_ranked:
        cells.append(f'<td class="number">{"" if portrait.relevance is None else f"{portrait.relevance:.0%}"}</td>')
    remarks = " ".join(remark.words for remark in portrait.remarks)
    cells += [f'<td style="white-space: normal">{escape(it)}</td>' for it in (portrait.facts, remarks)]
    return f"<tr>{''.join(cells)}</tr>"


def _picture(portrait: Portrait) -> str:
    bars = (
        f'<rect x="{left:.1f}" y="{_HEIGHT - height:.1f}" width="{width:.1f}" height="{height:.1f}">'
        f"<title>{escape(portrait.about_bar(at))}</title></rect>"
        for at, (left, width, height) in enumerate(portrait.shapes(_WIDTH, _HEIGHT))
    )
    style = f"width: {_WIDTH}px; max-width: none; display: block; fill: {COLOURS[portrait.colour]}"
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" style="{style}" role="img">{"".join(bars)}</svg>'
