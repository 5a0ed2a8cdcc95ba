"""Number formats that make a workbook's number a code, as 00000 shows 2134 as 02134."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size

MAX_STYLES_BYTES = 32_000_000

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
    try:
        styles = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise BoxError(f"the styles of {path.name} are damaged: {error}", "path") from None
    shown = {it.get("numFmtId"): it.get("formatCode", "") for it in styles.iterfind("{*}numFmts/*")}
    codes = {number: _DECORATION.sub("", it) for number, it in shown.items()}
    used = (codes.get(it.get("numFmtId"), "") for it in styles.iterfind("{*}cellXfs/*"))
    return {b"%d" % style: code for style, code in enumerate(used) if _CODE.fullmatch(code) and " 000" not in code[:5]}


def with_codes(xml: bytes, formats: Mapping[bytes, str]) -> bytes:
    """Rows of a sheet, with each whole number in one of these styles made the text that it shows."""

    def shown(cell: re.Match[bytes]) -> bytes:
        first, *others = formats[cell[3]].split("0")
        digits = cell[4].decode().zfill(len(others))
        extra = len(digits) - len(others)
        text = first + digits[:extra] + "".join(map(str.__add__, digits[extra:], others))
        return b'<%sc %st="str"><%sv>%s<' % (cell[1], cell[2], cell[1], text.encode())

    return re.sub(_NUMBER % b"|".join(formats), shown, xml) if formats else xml
