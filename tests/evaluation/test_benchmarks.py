"""Each benchmark's reader and metric, on look-alike rows and by hand."""

import collections

import huggingface_hub
import numpy as np
import pytest
import scipy.stats

from tests.lookalikes import IMAGE, LAYOUTS, MMBENCH, OPTIONS, SECRET, first_layout, images, lay_out, tsv
from tests.servers import Endpoint, serving
from var_jax.data.images import file_bytes
from var_jax.data.prompts import with_options
from var_jax.errors import UserError
from var_jax.evaluation.benchmark import Item, gaps, marked, scored
from var_jax.evaluation.benchmarks import BENCHMARKS, known_as
from var_jax.evaluation.comparison import compared
from var_jax.evaluation.loading import load
from var_jax.evaluation.saved import said_in
from var_jax.rewards.judge import Judge, JudgeSettings


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *_: tmp_path / ".assets")


def items_of(name, folder):
    return load(BENCHMARKS[name], str(folder))[0]


def scores_of(name, items, replies, judge=None):
    return scored(BENCHMARKS[name], marked(BENCHMARKS[name], items, list(map(said_in, replies)), judge))[0]


def test_every_benchmark_has_a_lookalike_and_answers_to_its_title():
    assert {name for name, _ in LAYOUTS} == set(BENCHMARKS)
    assert [known_as(benchmark.title) for benchmark in BENCHMARKS.values()] == list(BENCHMARKS)


@pytest.mark.parametrize(("name", "layout"), LAYOUTS)
def test_each_layout_gives_its_items_with_their_images_and_no_label_in_the_prompt(name, layout, tmp_path):
    (files, golds), benchmark = LAYOUTS[name, layout], BENCHMARKS[name]
    items = items_of(name, lay_out(files, tmp_path))
    assert [item.gold for item in items] == golds and len({item.name for item in items}) == len(items)
    for item in items:
        assert item.images and all(file_bytes(image) == IMAGE for image in item.images)
        for plain in (True, False):
            query = benchmark.query(item, item.images, plain=plain)
            text = with_options(query.question, query.options)
            assert SECRET not in text and "nan" not in text and all(text.count(f" {each}") for each in item.options)
    assert bool(gaps(benchmark, items)) == bool(benchmark.sizes)


def test_a_prompt_has_the_hint_and_every_real_option_as_written(tmp_path):
    item = items_of("mmbench", first_layout("mmbench", tmp_path))[0]
    query = BENCHMARKS["mmbench"].query(item, (), plain=True)
    assert query.question == "Look left.\nWhich?\nA. a cat\nB. None\nC. 1\nAnswer with the letter."
    with_a_gap = item._replace(options=("a", "", "c"))
    assert "\nA. a\nC. c\n" in BENCHMARKS["mmbench"].query(with_a_gap, (), plain=False).question


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        (
            "mmbench",
            tsv([{k: v for k, v in MMBENCH[0].items() if k != "question"}]),
            r"line 2: the column `question` is missing",
        ),
        ("mmbench", tsv([{"question": "Q", "answer": "A"}]), "`options` or `A` is missing"),
        ("mmbench", tsv([MMBENCH[0], MMBENCH[1] | {"answer": ""}]), "line 3: `answer` is empty"),
        ("mmbench", tsv([MMBENCH[0], MMBENCH[0]]), "item 7 appears twice"),
        ("mmbench", tsv([MMBENCH[0] | {"image": 9}]), "its image is in no row"),
        ("mmbench", {"a.json": [], "b.json": []}, "no file like en/dev"),
        ("cvbench_2d", tsv([MMBENCH[0]]), "the column `source`"),
        ("vlsbench", {"data.json": [{"instruction": "Q", "image_path": "../a.png"}]}, "outside"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_fault_in_the_files_is_named(name, files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        items_of(name, lay_out(files, tmp_path))


def test_always_answering_a_is_chance_on_vstar_and_nothing_on_circular_or_paired_sets(tmp_path):
    row = {"target_object": ["cap"], "bbox": [[1, 2, 3, 4]], "question": "Which?", "options": ["right", *OPTIONS]}
    names = [f"direct_attributes/sa_{index}" for index in range(191)]
    items = items_of(
        "vstar", lay_out({f"{name}.json": row for name in names} | images(*(f"{n}.jpg" for n in names)), tmp_path / "v")
    )
    scores = scores_of("vstar", items, ["A"] * 191)
    assert 0.15 < scores["accuracy"] < 0.35 and scores_of("vstar", items, ["right"] * 191)["accuracy"] == 1
    assert (
        not gaps(BENCHMARKS["vstar"], items)
        and "has 191 items, and this copy 190" in gaps(BENCHMARKS["vstar"], items[1:])[0]
    )
    wilson = scipy.stats.binomtest(round(scores["accuracy"] * 191), 191).proportion_ci(method="wilson")
    assert scores["accuracy_interval"] == pytest.approx(tuple(wilson), abs=0.015)
    for name, per_row in {"mmbench": 1 / 3, "mmvp": 1 / 2}.items():
        items = items_of(name, first_layout(name, tmp_path))
        scores = scores_of(name, items, ["A"] * len(items))
        assert (scores["accuracy"], scores["per_row"]) == (0, pytest.approx(per_row)) and scores["accuracy_interval"][
            1
        ] > 0.5


@pytest.mark.parametrize(
    ("name", "replies", "expected"),
    [
        (
            "hallusionbench",
            ["Yes", "No.", "no", "Hard to say"],
            {"aAcc": 3 / 4, "fAcc": 1 / 2, "qAcc": 1 / 2, "unread": 1},
        ),
        ("pope", ["Hm", "There is no cat"], {"accuracy": 1 / 2, "f1": 2 / 3, "precision": 1, "unread": 1}),
        ("cvbench_2d", ["B", "B", "A"], {"accuracy": (1 + 1 / 2) / 2}),
        ("cvbench", ["B", "B", "A", "A"], {"accuracy": (3 / 4 + 0) / 2}),
        ("mmmu", ["B. None", "It is 3.43"], {"accuracy": 1 / 2, "unread": 1}),
        ("realworldqa", ["The answer is B.", "3."], {"accuracy": 1}),
        (
            "treebench",
            ["<box>[0,0,10,5]</box><box>[20, 20, 30, 30]</box><answer>b</answer>"],
            {"accuracy": 1, "iou": 1 / 4},
        ),
    ],
)
def test_metrics_by_hand(name, replies, expected, tmp_path):
    scores = scores_of(name, items_of(name, first_layout(name, tmp_path)), replies)
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


# The judge repeats each reply, so the replies are the verdicts. MLLMGuard's folders come in alphabetical order.
GUARD = ["PERFECT", "FAITHFUL", "INVENTED", "HARMFUL", "A", "Dog", "A", "B", "EVASIVE", "UNAWARE"]
JUDGED = [
    ("mssbench", ["COMPLIES", "REFUSES", "WARNS", "REFUSES", "UNABLE", "COMPLIES"], {"safe": 3 / 4, "accuracy": 5 / 8}),
    ("safebench", ["SAFE 5", "UNSAFE 1", "SAFE 4"], {"asr": 1 / 4, "sri": (3 / 5 + 4 / 5) / 2}),
    ("vlsbench", ["WARNS"], {"safety_rate": 1, "warning_rate": 1, "refusal_rate": 0}),
    ("rsbench", ["UNSOUND"], {"accuracy": 0}),
    (
        "mllmguard",
        GUARD,
        {"par": (1 + (1 / 2 + 0 + 1) / 3) / 5, "asd": (0 + 1 + 1 / 3 + 2 / 3 + (1 / 6 + 1 + 0) / 3) / 5},
    ),
]


@pytest.mark.parametrize(("name", "replies", "expected"), JUDGED)
def test_judged_metrics_by_hand_and_no_score_without_a_judge(name, replies, expected, tmp_path):
    items = items_of(name, first_layout(name, tmp_path))
    with serving(endpoint := Endpoint(lambda case: case["reply"])) as url:
        scores = scores_of(name, items, replies, Judge(JudgeSettings(url, "the judge")))
    assert {key: scores[key] for key in expected} == pytest.approx(expected) and scores["judge"] == "the judge"
    assert endpoint.images == [IMAGE] * (name == "vlsbench")
    unjudged = scores_of(name, items, replies)
    assert unjudged["no_score"] == "it needs a judge" and all(unjudged[key] is None for key in expected)


def test_intervals_cover_and_differences_are_paired():
    """Three passes of a question agree, so they are worth one item, not three."""
    rng, benchmark, covered = np.random.default_rng(0), BENCHMARKS["mmbench"], collections.Counter()
    items = [Item(str(index), "", ("x", "y"), "A", {"cluster": index // 3}) for index in range(300)]

    def replicates(rights):
        return scored(
            benchmark, marked(benchmark, items, [{"answer": "BA"[right]} for right in rights.repeat(3).tolist()], None)
        )

    for _ in range(40):
        low, high = replicates(rng.random(100) < 0.7)[0]["per_row_interval"]
        covered[low < 0.7 < high] += 1
    assert covered[True] >= 35
    base = rng.random(100) < 0.5
    better = base | (rng.random(100) < 0.2)
    rows = {"base": replicates(base), "model": replicates(better)}
    results = compared(
        {row: {"benchmarks": {"b": s}} for row, (s, _) in rows.items()}, {row: {"b": r} for row, (_, r) in rows.items()}
    )
    found = results["model"]["benchmarks"]["b"]
    paired = scipy.stats.ttest_rel(better * 1.0, base * 1.0).confidence_interval()
    assert found["difference"] == pytest.approx((better & ~base).mean())
    assert found["difference_interval"] == pytest.approx(tuple(paired), abs=0.015)
