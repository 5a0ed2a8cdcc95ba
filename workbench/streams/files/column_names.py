"""The names of a table's columns, from a file that describes it."""

import re
from pathlib import Path

from workbench.core.base.errors import BoxError, explain
from workbench.core.base.files import guess_encoding

_MOST_BYTES = 1_000_000
_ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute[ \t]+(?:'([^'\n]+)'|"([^"\n]+)"|([^\s{]+))""")
_SECTION = re.compile(r"(?im)^[ \t\d.]{0,20}attributes? information\b.*")
_NUMBERED = re.compile(r"""[\s-]*(\d{1,5})[.):]?\s+(?:#\d+\s+)?(\S.*)""")
_DECLARED = re.compile(r"([^:]+):\s*\S")
_END_OF_NAME = re.compile(r"\s\s|\t|:| - | \(|;")


def names_in(path: Path) -> list[str]:
    """From ARFF's attributes, a numbered list, C4.5's .names, one line of names, or the first cell of each line."""
    try:
        if not path.is_file():
            raise BoxError(f"there is no file {path.name} to take names from", "names_from")
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise BoxError(f"cannot read {path.name}: {explain(error)}", "names_from") from None
    text = data.decode(guess_encoding(data), errors="replace").removeprefix("\ufeff")
    if len(data) > _MOST_BYTES or "\0" in text:
        raise BoxError(f"{path.name} is not a short text, so it cannot be a list of names", "names_from")
    section = _SECTION.search(text)
    lines = text[section.end() if section else 0 :].splitlines()
    lines = [line.rstrip() for line in lines if line.strip() and line.lstrip()[0] not in "|#%"]
    names = ["".join(it) for it in _ATTRIBUTE.findall(text)] or _numbered(lines) or _declared(lines) or _listed(lines)
    if not (names := [name.strip().strip("\"'") for name in names]):
        raise BoxError(f"{path.name} has no names", "names_from")
    return names


def _numbered(lines: list[str]) -> list[str]:
    """The entries 1, 2, 3 and so on, without their descriptions. Lines that are further indented go on with those."""
    names: list[str] = []
    matches = list(filter(None, map(_NUMBERED.match, lines)))
    for match in (it for it in matches if it.start(1) <= matches[0].start(1) + 2):
        if int(match[1]) == len(names) + 1:
            names.append(re.sub(r"^\((.*)\)$", r"\1", _END_OF_NAME.split(match[2])[0]))
        elif int(match[1]) == 1:
            break
    return names if len(names) > 1 else []


def _declared(lines: list[str]) -> list[str]:
    """Lines such as "age: continuous." One before them lists the classes, which come last, or names their column."""
    names = [match[1].strip() for match in map(_DECLARED.match, lines) if match]
    if not names or 2 * len(names) < len(lines):
        return []
    first = lines[0].partition("|")[0].strip().rstrip(".")
    return [*names, "class"] if ":" not in first and "," in first else names


def _listed(lines: list[str]) -> list[str]:
    cells = [re.split(r"[,;\t]", line) for line in lines]
    if len(lines) == 1:
        return cells[0] if len(cells[0]) > 1 else lines[0].split()
    has_heading = len(lines) > 1 and len(cells[0]) > 1 and re.fullmatch(r"(?i)\W*(name|column|field)\W*", cells[0][0])
    return [line[0] for line in (cells[1:] if has_heading else cells)]
