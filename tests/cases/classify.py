from tests.cases.flows import (
    BOTH,
    MINUTES,
    in_time,
    on_both,
    on_table,
    two_sources,
)
from tests.harness import box

CASES = {
    "naive_bayes": on_table(("it", box("naive_bayes", "rows", window=11))),
    "naive_bayes with its model": on_both(
        ("it", box("naive_bayes", BOTH, window=70, slide=45)), ("m", box("sink", "it.model"))
    ),
    "naive_bayes vertical": on_table(("v", box("verticalize", "rows")), ("it", box("naive_bayes", "v", window=None))),
    "naive_bayes learning first": two_sources("naive_bayes", window=100, slide=64),
    "naive_bayes by row": two_sources("naive_bayes", window=100, order="row"),
    "bagging": on_table(("it", box("bagging", "rows", members=3, block=60))),
    "bagging with classify": on_both(("it", box("bagging", BOTH, members=3, block=60))),
    "bagging learning first": two_sources("bagging", members=3, block=130),
    "evaluate predictions": on_table(
        ("m", box("naive_bayes", "rows", window=50)), ("it", box("evaluate", "m", window=50, slide=15))
    ),
    "evaluate several": in_time(
        ("two", box("filter", "rows", where="class IS DISTINCT FROM 'c'")),
        ("m", box("naive_bayes", "rows", window=50)),
        ("n", box("naive_bayes", "two", window=20)),
        ("it", box("evaluate", ["m", "n"], window=50, slide="4 min")),
        ("c", box("sink", "it.classes")),
    ),
    "naive_bayes in time": in_time(
        ("some", box("filter", "rows", where="colour IS DISTINCT FROM 'blue'")),
        ("it", box("naive_bayes", BOTH, **MINUTES)),
        ("m", box("sink", "it.model")),
    ),
    "evaluate in time": in_time(
        ("m", box("naive_bayes", "rows", window="1 min")), ("it", box("evaluate", "m", **MINUTES))
    ),
}
