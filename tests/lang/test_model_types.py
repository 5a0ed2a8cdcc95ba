"""Model types that are made of boxes."""

from dataclasses import replace

import pytest

from tests.cases.flows import shopping, table
from tests.harness import box, run
from tests.lang.texts import plan_of_text, problem_of, run_text
from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow import Arrow, BoxSpec, Composite, Flow
from workbench.core.run.run import Run

MINER = """
CREATE MODEL TYPE RuleMiner {
  SHAREDTABLES (),
  Sets (UDA swim, WINDOW TRUE, PARTABLES(SetKnobs), PARAMETERS(support Real, ignore_items List)),
  Derive (UDA rules, WINDOW TRUE, PARAMETERS(confidence Real, lift Real)),
  Prune (UDA prune_rules, PARAMETERS(significance Real)),
  Compare (UDA new_rules, PARTABLES(), PARAMETERS()),
  Flow Mine (
    CREATE STREAM found AS RUN Sets ON INSTREAM;
    CREATE STREAM all_rules AS RUN Derive ON found USING confidence > 0.3 AND lift > 1;
    CREATE STREAM strong AS SELECT * FROM all_rules WHERE count > 5;
    CREATE STREAM pruned AS RUN Prune ON strong USING significance = 0.9;
    INSERT INTO OUTSTREAM AS RUN Compare ON pruned)
};
CREATE MODEL miner INSTANCE OF RuleMiner;
CREATE STREAM news AS RUN miner.Mine ON s USING support = 0.02, ignore_items = ['4'], window = ROWS 1K, slide = 250;
"""
BAGGING = """
CREATE MODEL TYPE Bags {
  Train (UDA bagging.learn, PARAMETERS(members Int = 3, block Int)),
  Vote (UDA bagging.classify),
  Flow Training (RUN Train ON INSTREAM),
  Flow Testing (INSERT INTO OUTSTREAM AS RUN Vote ON INSTREAM)
};
"""


def test_the_rule_miner_gives_what_its_boxes_give_on_the_canvas():
    drawn = {
        "s": shopping(2000),
        "sets": box("swim", "s", support=0.02, ignore_items=["4"], window=1000, slide=250),
        "rules": box("rules", "sets", confidence=0.3, lift=1),
        "strong": box("filter", "rules", where="count > 5"),
        "pruned": box("prune_rules", "strong", significance=0.9),
        "news": box("new_rules", "pruned"),
    }
    expected = run(drawn)["news"]
    assert len(expected) and run_text(MINER, s=shopping(2000))["miner › Compare"] == expected


def test_the_bagging_type_gives_what_the_box_gives_and_instances_are_apart():
    text = f"""{BAGGING} CREATE MODEL a INSTANCE OF Bags; CREATE MODEL b INSTANCE OF Bags USING members = 1;
        RUN a.Training ON s USING block = 100; CREATE STREAM votes AS RUN a.Testing ON t; RUN b.Train ON t;
        CREATE STREAM copy AS SELECT * FROM votes"""
    outcome, tables = run_text(text, s=table(700), t=table(90, 1)), {"s": table(700), "t": table(90, 1)}
    assert (
        outcome["copy"]
        == run(tables | {"m": box("bagging", {"learn": "s", "classify": "t"}, members=3, block=100)})["m"]
    )
    assert outcome["b › Train"] == run(tables | {"m": box("bagging", "t", members=1)})["m"]


def test_a_built_in_box_is_a_model_type_whose_ports_are_its_tasks():
    text = "CREATE MODEL m INSTANCE OF Naive_Bayes; RUN m.Learn ON s USING Window = ROWS 50; RUN m.Classify WITH s"
    assert run_text(text, s=table(200))["m"] == run({"s": table(200), "m": box("naive_bayes", "s", window=50)})["m"]


def test_tasks_can_be_run_one_after_another_by_hand():
    text = MINER.split("CREATE STREAM news")[0] + "CREATE STREAM mine AS RUN miner.Sets ON s; RUN miner.Derive ON mine"
    assert len(run_text(text, s=shopping(500))["miner › Derive"])


def test_an_instance_is_one_box_in_a_snapshot():
    plan = plan_of_text(MINER + "CREATE STREAM after AS SELECT rule FROM news", s=shopping(2000))
    written = replace(
        plan.flow, boxes={"s": plan.flow.boxes["s"], "miner": BoxSpec("RuleMiner", "s", {"support": 0.03})}
    )
    seen = []
    last = Run(written.with_box("after", BoxSpec("filter", "miner")), plan.catalog, kept_rows=9).execute(seen.append)
    assert list(last.boxes) == ["s", "miner", "after"] and last.boxes["miner"].rows_in == 2000
    assert last.boxes["miner"].rows_out == last.boxes["after"].rows_in
    assert {"Sets: Last report", "Derive: Plot"} <= {view.title for view in last.views["miner"]}
    assert {Arrow("s", "rows", "miner", "Mine"), Arrow("miner", "Mine", "after", "rows")} <= next(
        it.queues for it in seen if it.boxes
    ).keys()


def test_a_live_parameter_of_an_instance_restarts_nothing():
    plan = plan_of_text(MINER, s=shopping(100))
    flow = replace(plan.flow, boxes={"s": plan.flow.boxes["s"], "miner": BoxSpec("RuleMiner", "s", {"support": 0.1})})
    engine = Engine(replace(plan))
    assert "miner › Sets" not in engine.revise(flow).kept
    written = flow.with_box(
        "miner",
        BoxSpec("RuleMiner", "s", {"support": 0.5, "ignore_items": ["4"], "Mine_window": 1000, "Mine_slide": 250}),
    )
    assert "miner › Sets" in engine.revise(written).kept


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("RUN Bags ON (Train = s) USING members = 0", "Bags: in Train, members must be"),
        ("RUN Bags ON (Train = s) USING memebers = 2", 'did you mean "members"'),
        ("RUN Bags ON (Trian = s)", 'did you mean "Train"'),
        ("RUN Bags", "nothing is wired"),
        ("RUN Bags ON (Testing = s)", 'nothing is wired to its port "learn"'),
    ],
)
def test_a_problem_within_an_instance_is_the_instances(statement, reason):
    assert reason in problem_of(BAGGING + statement, s=table(9))


def test_types_nest_but_not_in_themselves_nor_without_end():
    def twice(kind):
        boxes = {"a": BoxSpec(kind), "b": BoxSpec(kind, "a")}
        return Composite(boxes, {"rows": ["a"]}, {"rows": "b"}, {"where": ["a.where", "b.where"]})

    def compiled(types, kind):
        flow = Flow({"s": BoxSpec("generate_sea"), "it": BoxSpec(kind, "s", {"where": "oops"})}, model_types=types)
        return compile_flow(flow, catalog_of(flow))

    types = {f"T{depth}": twice(f"T{depth - 1}" if depth else "filter") for depth in range(40)}
    plan = compiled(types, "T2")
    (problem,) = map(plan.expansion.blame, plan.problems)
    assert len(plan.flow.boxes) == 9 and (problem.box, problem.field) == ("it", "where")
    assert "an instance of itself" in compiled({"T0": twice("T0")}, "T0").problems[0].message
    with pytest.raises(FlowError, match="boxes in them"):
        compiled(types, "T39")
