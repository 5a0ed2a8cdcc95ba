"""Text that several boxes read is turned into codes once, and each box still gets the codes that it would alone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.harness import box, run
from workbench.core.rows import shared_texts
from workbench.core.rows.vocabulary import Vocabulary

ROWS = shared_texts.FEWEST_ROWS


def texts(seed, kinds, rows=ROWS):
    """Short and long ones, with gaps, and new ones until the end."""
    draw = np.random.default_rng(seed)
    numbers = draw.integers(0, 1 + np.arange(rows) * kinds // rows)
    return pa.array([f"é{n}" * (1 + n % 9) for n in numbers], mask=draw.random(rows) < 0.1)


@pytest.mark.parametrize("kinds", [0, 30, 10**6])
def test_slices_of_a_shared_column_get_the_codes_of_first_appearance(kinds):
    table = pa.record_batch({"text": texts(0, kinds, 2 * ROWS)})
    batches = [table[:ROWS], table[ROWS:]]
    for batch in batches:
        shared_texts.share(batch)
    vocabulary, known = Vocabulary(10**6, None), {}
    for first, stop, learn in [(3000, 3500, True), (0, ROWS, False), (4000, 4200, True), (ROWS, 2 * ROWS, True)]:
        part = table["text"][first:stop]
        for text in filter(None, part.to_pylist() if learn else ()):
            known.setdefault(text, len(known))
        assert vocabulary.encode(part, learn=learn).tolist() == [known.get(it, -1) for it in part.to_pylist()]
    assert vocabulary.texts == list(known)


def test_a_changed_column_is_not_taken_for_the_shared_one_whose_offsets_it_has():
    shared_texts.share(rows := pa.record_batch({"text": ["a", "A"] * ROWS}))
    Vocabulary(9, None).encode(rows["text"])
    assert not Vocabulary(9, None).encode(pc.ascii_upper(rows["text"])).any()


def test_a_column_is_forgotten_with_its_batch():
    before = pa.total_allocated_bytes()
    shared_texts.share(rows := pa.record_batch({"text": texts(0, 30)}))
    Vocabulary(99, None).encode(rows["text"])
    del rows
    assert pa.total_allocated_bytes() <= before


def test_three_models_code_each_column_once_and_predict_as_one_does_alone(monkeypatch):
    rows, coded, code = pa.table({"shop": texts(0, 30), "y": texts(1, 3)}), [], Vocabulary._code_for_all
    monkeypatch.setattr(Vocabulary, "_code_for_all", staticmethod(lambda values: coded.append(values) or code(values)))
    model = box("naive_bayes", "rows")
    alone = run({"rows": rows, "a": model}, batch_rows=ROWS)
    together = run({"rows": rows, "a": model, "b": model, "c": model}, batch_rows=ROWS)
    assert len(coded) == 2
    assert all(together[name].equals(alone["a"]) for name in "abc")
