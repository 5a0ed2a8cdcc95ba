import numpy as np
import pyarrow as pa
import pytest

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
