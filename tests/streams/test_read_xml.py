import gzip
import random
import re
from xml.etree import ElementTree

import pytest

from tests.harness import box, problems, run
from workbench.core.base.errors import RunError
from workbench.streams.sequences import xml_events

BODY = """<shop>
  <!-- a remark -->
  <item id="1" note='a &amp; b'>
    Café <![CDATA[<5>]]> &#8364;<?skip this?>!
    <x:tag/>
  </item>
</shop>
"""
ROWS = [
    ("open", "shop", None, None, 1, 1),
    ("open", "item", None, None, 2, 3),
    ("attribute", "item", "id", "1", 2, 3),
    ("attribute", "item", "note", "a & b", 2, 3),
    ("text", "item", None, "Café <5> €!", 2, 4),
    ("open", "x:tag", None, None, 3, 5),
    ("close", "x:tag", None, None, 3, 5),
    ("close", "item", None, None, 2, 6),
    ("close", "shop", None, None, 1, 7),
]


def declaring(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>{BODY}'


def read(folder, data, **using):
    (folder / "in.xml").write_bytes(data.encode() if isinstance(data, str) else data)
    outcome = run({"it": box("read_xml", path="in.xml", **using)}, folder=folder)
    return [tuple(row.values()) for row in outcome["it"].to_pylist()]


def refusal(folder, data):
    (folder / "in.xml").write_bytes(data.encode() if isinstance(data, str) else data)
    (problem,) = problems({"it": box("read_xml", path="in.xml")}, folder=folder)
    return problem


SAVED = {
    "plain": BODY.encode(),
    "mark": declaring("UTF-8").encode("utf-8-sig"),
    "CRLF": BODY.replace("\n", "\r\n").encode(),
    "CR": BODY.replace("\n", "\r").encode(),
    "UTF-16": declaring("UTF-16").encode("utf-16"),
    "UTF-16 without a mark": declaring("UTF-16").encode("utf-16-be"),
    "UTF-32": BODY.encode("utf-32"),
    "saved again as UTF-16": declaring("UTF-8").encode("utf-16"),
    "saved again as UTF-8": declaring("utf-16").encode(),
    "Latin-1": declaring("ISO-8859-1").encode("latin-1"),
    "GB18030": declaring("GB18030").encode("gb18030"),
    "cp1252 undeclared": BODY.encode("cp1252"),
    "indented": f"  {declaring('UTF-8')}".encode(),
    "gzip": gzip.compress(BODY.encode(), mtime=0),
    "with a DTD": f'<!DOCTYPE shop SYSTEM "shop.dtd" [<!ATTLIST item unit CDATA #IMPLIED>]>{BODY}'.encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_it_gives_the_same_rows_however_the_file_was_saved(how, tmp_path):
    assert read(tmp_path, SAVED[how]) == ROWS


def test_a_long_random_document_has_the_events_of_its_tree(tmp_path, monkeypatch):
    def grown(depth):
        element = ElementTree.Element(draw.choice("abç"), {name: words() for name in "pq"[: draw.randrange(3)]})
        element.text, element.tail = words(), words()
        element.extend(grown(depth - 1) for _ in range(draw.randint(1, 4) * bool(depth)))
        return element

    def events(element, depth):
        yield "open", element.tag, None, None, depth
        yield from (("attribute", element.tag, *pair, depth) for pair in element.items())
        for child, text in [(None, element.text), *((child, child.tail) for child in element)]:
            yield from () if child is None else events(child, depth + 1)
            yield from [("text", element.tag, None, text.strip(), depth)] if text.strip() else ()
        yield "close", element.tag, None, None, depth

    def words():
        return "".join(draw.choices("a <&\"'\n€😀", k=draw.randrange(6)))

    draw = random.Random(1)
    monkeypatch.setattr(xml_events, "START_BYTES", 101)
    monkeypatch.setattr(xml_events, "_BLOCK_BYTES", 37)
    root = grown(6)
    root.tail = None
    expected = list(events(root, 1))
    assert len(expected) > 500
    assert [row[:5] for row in read(tmp_path, ElementTree.tostring(root, "utf-8"))] == expected


def test_a_folder_is_read_in_the_order_of_its_names_and_an_error_names_its_file(tmp_path):
    for name, text in {"10.xml": "<b/>", "2.xml": "<a/>", "3.xml": ""}.items():
        (tmp_path / name).write_text(text)
    flow = {"it": box("read_xml", path="*.xml")}
    outcome = run(flow, folder=tmp_path)
    assert outcome.column("it", "element") == list("aabb") and outcome.box("it").notes == {"empty": "3.xml is empty."}
    (tmp_path / "11.xml").write_text("<c>\n<d></c>")
    with pytest.raises(RunError, match=r"11\.xml, line 2, column 6: expected </d>"):
        run(flow, folder=tmp_path)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a b="&e12;"/>', 'line 1, .*declares the entity "e0"'),
        ('<!DOCTYPE a [<!ENTITY s SYSTEM "secret.txt">]><a>&s;</a>', 'declares the entity "s"'),
        ('<!DOCTYPE a [<!ENTITY % d SYSTEM "a.dtd"> %d;]><a>&s;</a>', 'declares the entity "d"'),
        ('<!DOCTYPE a [%d; <!ENTITY s "late">]><a b="&s;"/>', "not resolved"),
        ('<!DOCTYPE a SYSTEM "a.dtd">\n<a>&s;</a>', "line 2, column 4: entities other than"),
        ('<?xml version="1.0" standalone="no"?><!DOCTYPE a SYSTEM "a.dtd">\n<a b="x&s;"/>', "line 2, .*entities other"),
        ('<?xml version="1.0"?><a>R & D</a>', "line 1, column 28: .*write & as &amp;"),
        ("<a>\n<b>", "line 2, column 4: the file ends before </b>"),
        ("<a/>\n<a/>", "line 2, column 1: the outermost element has ended"),
        ("x,y\n1,2\n", "line 1, column 1: this is not XML"),
        (" \n", "the file has no element"),
        (declaring("UTF-8").encode("cp1252"), "line 4, column 8: this is not valid UTF-8; set encoding"),
        (declaring("klingon"), 'declares the unknown encoding "klingon"'),
        (declaring("rot13"), 'declares the unknown encoding "rot13"'),
        (f"<{'a' * 1001}/>", "name has over 1,000 characters"),
        (gzip.compress(BODY.encode(), mtime=0)[:-20], "damaged or cut short"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_start_is_refused_before_the_run_with_its_place(text, message, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    (tmp_path / "a.dtd").write_text('<!ENTITY s "secret">')
    assert re.search(message, refusal(tmp_path, text))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "<a>" * 10_001, "column 30,001: elements are nested over 10,000 deep"),
        (lambda: f"<a b='{'x' * 2**25}'/>", "over 16 MiB long"),
        (lambda: f"<a>{'x' * 2**25}</a>", "over 16 MiB long"),
        (lambda: "<a>" + "".join(f"<n{n}/>" for n in range(101_000)), "over 100,000 different names"),
    ],
)
def test_memory_is_bounded_by_limits_that_are_named(make, message, tmp_path):
    with pytest.raises(RunError, match=message):
        read(tmp_path, make())


def test_the_default_attributes_in_a_document_s_own_dtd_are_added_within_a_limit(tmp_path):
    document = b'<!DOCTYPE a [<!ATTLIST a unit CDATA "kg">]><a/>'
    assert ["kg" in str(read(tmp_path, document, as_written=it)) for it in (False, True)] == [True, False]
    (tmp_path / "in.xml").write_bytes(document.replace(b"kg", b"kg" * 500))
    assert "too many default" in problems({"it": box("read_xml", path="in.xml")}, folder=tmp_path)[0]


def test_a_declaration_that_the_bytes_disprove_is_followed_only_if_that_is_asked_for(tmp_path):
    assert read(tmp_path, declaring("ISO-8859-1")) == ROWS
    outcome = run({"it": box("read_xml", path="in.xml", as_written=True)}, folder=tmp_path)
    assert "its bytes are UTF-8" in outcome.box("it").notes["encoding"]
    assert outcome.column("it", "value")[4].startswith("CafÃ©")
