import pytest
import scipy.stats

from var_jax.data.record import Query, Record
from var_jax.evaluation.benchmark import marked
from var_jax.evaluation.benchmarks.records import RECORDS, item_of
from var_jax.evaluation.scores import summarise, wilson_interval
from var_jax.trajectory.reply import Box, Stop
from var_jax.trajectory.text import read_trace, reply_at
from var_jax.workflows.evaluation.answering import said_of


@pytest.mark.parametrize(("right", "items"), [(0, 10), (136, 191), (600, 600)])
def test_the_interval_is_wilsons(right, items):
    assert wilson_interval(right, items) == pytest.approx(
        tuple(scipy.stats.binomtest(right, items).proportion_ci(method="wilson"))
    )


def test_a_summary_by_hand():
    trace = "<visual_perception><box>[0,0,10,5]</box></visual_perception><think></think><answer>Red.</answer>"
    reply = reply_at(read_trace(trace), 2, Stop.DONE)
    labels = [
        ("red", (Box(0, 0, 10, 10),), "a"),
        ("blue", (Box(0, 0, 10, 5),), "a"),
        ("none", (), "b"),
        ("red", None, "b"),
    ]
    records = [Record(Query("?"), answer, boxes, extras={"suite": suite}) for answer, boxes, suite in labels]
    items = [item_of(record, str(index)) for index, record in enumerate(records)]
    lines = marked(RECORDS, items, [said_of(reply)] * 4, None)
    summary = summarise(lines)
    assert (summary["items"], summary["accuracy"], summary["iou"]) == (4, 0.5, 0.75)
    assert {name: suite["iou"] for name, suite in summary["suites"].items()} == {"a": 0.75, "b": None}
    with_a_gap = summarise([*lines, *marked(RECORDS, items[:1], [{}], None)])
    assert (with_a_gap["items"], with_a_gap["unjudged"], with_a_gap["accuracy"]) == (5, 1, 0.5)
