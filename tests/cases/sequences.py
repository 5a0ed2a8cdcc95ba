from tests.cases.flows import in_time, on_table
from tests.harness import box

DIP = {
    "pattern": "TOP DOWN+ UP+",
    "define": "DOWN AS y < PREV(y), UP AS y > PREV(y) AND y < TOP.y + 1",
    "measures": "TOP.y AS top, AVG(DOWN.y) AS low, MAX(colour) AS colour, MATCH_NUMBER() AS number",
}
NESTED = {
    "pattern": "A B* C",
    "define": "B AS INSIDE(A), C AS CLOSES(A)",
    "opens": "y > 1.5",
    "closes": "y < 1",
    "skip": "to next row",
}


def from_xml(rows, folder):
    items = "".join(f'<item n="{number:05}">text</item>\n' for number in range(rows // 4))
    (folder / "in.xml").write_text(f"<items>{items}</items>" if rows else "")
    return {"it": box("read_xml", path="in.xml")}


CASES = {
    "match": on_table(("it", box("match", "rows", by="class", **DIP))),
    "match every row, nested": on_table(("it", box("match", "rows", all_rows=True, **NESTED))),
    "match ever new keys in time": in_time(("it", box("match", "rows", by="y", pattern="A B?", within="30 s"))),
    "read_xml": from_xml,
}
