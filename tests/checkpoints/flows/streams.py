"""The state of the boxes that generate and reshape streams."""

from tests.cases.flows import in_time, on_table
from tests.harness import box

FLOWS = {
    "discretize while it waits": on_table(("it", box("discretize", "rows", warm_up=190))),
    "baskets of flags": on_table(
        ("flagged", box("compute", "rows", formula="y > 1")),
        ("it", box("baskets", "flagged", columns=["computed", "colour"], values="flags")),
    ),
    "baskets of items": on_table(("it", box("baskets", "rows", columns=["colour", "class"], values="items"))),
    "baskets of rows, while it guesses": on_table(("it", box("baskets", "rows", columns=["colour", "class"]))),
    "baskets by key, at the end": in_time(("it", box("baskets", "rows", key="colour", item="class"))),
    "baskets while it tries a guess": on_table(
        ("till", box("sql", "rows", query="SELECT class AS receipt, colour AS item FROM rows")),
        ("it", box("baskets", "till")),
    ),
}

IDLE = {
    **dict.fromkeys(
        ["read database: seen", "followed rows: floor", "followed rows: rows", "write database: held"],
        "only a live source has any; shown in test_databases.py",
    ),
    "write database: run": "it matters only after rows that no checkpoint has; shown in test_databases.py",
    "aggregate: unshown": "It counts only beyond 10,000 rows of reports",
    "basket trial: wide": "A trial outlasts a scene, so streams/test_guessed_keys.py resumes after one",
    "basket trial: has_failed": "Likewise",
}
