"""Number formats that make a workbook's number a code, as 00000 shows 2134 as 02134."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from xml.parsers import expat

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size

MAX_STYLES_BYTES = 32_000_000

_DEEPEST = 30
_DECORATION = re.compile(r'\[[^\]]*\]|;.*|[\\"]')
_CODE = re.compile(r"(?:[A-Z]+[- ]?)?0[-/ 0]{0,30}0")
_NUMBER = (
    rb'<((?:\w+:)?)c ((?:r="\w+" )?)(?:t="n" )?s="(%s)"(?: t="n")?>\s*(?:<\1f\b[^<]*(?:</\1f>)?)?<\1v>(\d+)(?:\.0)?<'
)


def code_formats(archive: zipfile.ZipFile, path: Path) -> dict[bytes, str]:
    """By the number of a cell style, its format, if that has only zeros and what stands between or before them."""
    if archive.getinfo("xl/styles.xml").file_size > MAX_STYLES_BYTES:
        raise BoxError(f"the styles of {path.name} take over {size(MAX_STYLES_BYTES)}", "path")
    xml = archive.read("xl/styles.xml")
    if b"formatCode" not in xml:
        return {}
    codes, used, within = dict[str | None, str](), list[str | None](), list[str]()

    def enter(name: str, attributes: dict[str, str]) -> None:
        if within[1:] == ["numFmts"]:
            codes[attributes.get("numFmtId")] = _DECORATION.sub("", attributes.get("formatCode", "")[:255])
        elif within[1:] == ["cellXfs"]:
            used.append(attributes.get("numFmtId"))
        within.append(name.rpartition(":")[2])
        if len(within) > _DEEPEST:
            refuse()

    def refuse(*_: object) -> None:
        raise expat.ExpatError("they have entities, or are nested too deeply")

    parser = expat.ParserCreate()  # a tree of them would take thirty times their size
    parser.StartElementHandler, parser.EndElementHandler = enter, lambda _: within.pop()
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(xml, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise BoxError(f"the styles of {path.name} are damaged: {error}", "path") from None
    codes = {number: code for number, code in codes.items() if _CODE.fullmatch(code) and " 000" not in code[:5]}
    return {b"%d" % style: codes[number] for style, number in enumerate(used) if number in codes}


def with_codes(xml: bytes, formats: Mapping[bytes, str]) -> bytes:
    """Rows of a sheet, with each whole number in one of these styles made the text that it shows."""

    def shown(cell: re.Match[bytes]) -> bytes:
        first, *others = formats[cell[3]].split("0")
        digits = cell[4].decode().zfill(len(others))
        extra = len(digits) - len(others)
        text = first + digits[:extra] + "".join(map(str.__add__, digits[extra:], others))
        return b'<%sc %st="str"><%sv>%s<' % (cell[1], cell[2], cell[1], text.encode())

    return re.sub(_NUMBER % b"|".join(formats), shown, xml) if formats else xml
