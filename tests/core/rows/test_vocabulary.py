from itertools import compress

import numpy as np
import pyarrow as pa
import pytest

from workbench.core.rows import vocabulary
from workbench.core.rows.vocabulary import Vocabulary

ALIKE = ["", "\0", "\0\0", "é", *("abcdefghijklmno"[:size] + end for size in range(15) for end in ("", "\0", "z"))]


@pytest.mark.parametrize(
    "texts", [ALIKE, [*ALIKE, "a" * 16], [*ALIKE, None], [""], [*map(str, range(1024))], [*map(str, range(1025))]]
)
def test_values_are_numbered_in_order_of_first_appearance_however_long_or_many(texts):
    values = [*(texts[at] for at in np.random.default_rng(0).integers(len(texts), size=500)), *texts]
    known = {text: code for code, text in enumerate(dict.fromkeys(text for text in values if text is not None))}
    codes = Vocabulary(2000, None).encode(pa.array(["before", *values], pa.string())[1:])
    assert codes.tolist() == [known.get(text, -1) for text in values]


@pytest.mark.parametrize("seed", range(4))
def test_later_batches_get_the_same_codes_as_a_dictionary_would_give(seed, monkeypatch):
    monkeypatch.setattr(vocabulary, "_MOST_SLOTS", 256)
    draw, texts = np.random.default_rng(seed), [*ALIKE, None, "a" * 16, "a" * 40, *map(str, range(120))]
    own, known = Vocabulary(2000, None), {}
    for turn in range(60):
        column, learns = "ab"[draw.integers(2)], draw.random() < 0.7
        values = [texts[at] for at in draw.integers(min(len(texts), 5 + 4 * turn), size=draw.integers(50))]
        for text in values if learns else ():
            if text is not None:
                known.setdefault((column, text), len(known))
        codes = own.encode(pa.array(["before", *values], pa.string())[1:], column, learn=learns)
        assert codes.tolist() == [known.get((column, text), -1) for text in values]
        assert own.decode(codes).to_pylist() == [text if (column, text) in known else None for text in values]
        if turn % 20 == 19:
            own.keep(kept := draw.random(len(known)) < 0.5)
            known = {key: code for code, key in enumerate(compress(known, kept))}
