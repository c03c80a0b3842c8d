import csv
import json

import openpyxl
import pytest

from tests.helpers import finish, launch
from tests.lookalikes import MMBENCH, first_layout, table
from tests.sources import write
from var_jax.errors import UserError
from var_jax.workflows.evaluation.score import score

HALLUSION = {"aAcc": 552 / 951, "fAcc": 99 / 346, "qAcc": 128 / 455, "items": 951, "unread": 18}
PUBLISHED = [
    ("hallusionbench", "vila_13b_predictions.tsv", "", HALLUSION),
    ("hallusionbench", "vila_13b_predictions.tsv", "HallusionBench.json", HALLUSION),
    (
        "mmbench",
        "llava-v1.5-13b_dev_20230712.tsv",
        "",
        {"accuracy": 796 / 1176, "first_pass": 887 / 1176, "per_row": 3346 / 4377},
    ),
    ("mmmu", "qwen_vl/total_val_output.json", "answer_dict_val.json", {"accuracy": 325 / 900, "items": 900}),
    ("mmmu", "qwen_vl", "", {"accuracy": 309 / 900, "unread": 48}),
    ("mmmu", "qwen_vl", "answer_dict_val.json", {"accuracy": 309 / 900, "unread": 48}),
    ("seedbench", "vila_13b_predictions.tsv.gz", "", {"accuracy": 10353 / 14232}),
    (
        "pope",
        "llava-v1.5-13b_adversarial.jsonl.gz",
        "coco_pope_adversarial.json",
        {"accuracy": 0.855, "f1": 0.844587, "yes_ratio": 0.433},
    ),
    ("pope", "vila_13b_predictions.tsv.gz", "", {"accuracy": 0.865556, "f1": 0.849577, "items": 9000}),
    ("cvbench_2d", "gpt-4.1_2D_predictions.tsv.gz", "", {"accuracy": 0.788693, "unread": 3}),
    ("cvbench_3d", "gpt-4.1_3D_predictions.tsv.gz", "", {"accuracy": 1063 / 1200}),
    ("realworldqa", "vila_13b_predictions.tsv", "", {"accuracy": 409 / 765, "unread": 0}),
    ("chartqa", "qwen2.5-vl-7b_results.json", "", {"accuracy": 0.8784}),
]


@pytest.mark.reference
@pytest.mark.parametrize(("name", "predictions", "annotations", "expected"), PUBLISHED)
def test_real_outputs_get_their_published_scores(reference, name, predictions, annotations, expected):
    folder = reference / "benchmarks" / name.partition("_")[0]
    scores = score(name, str(folder / predictions), annotations and str(folder / annotations))
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6) and not scores["gaps"]


@pytest.mark.reference
def test_the_parts_get_theirs_too(reference):
    def by_category(name, file, metric):
        scores = score(name, str(reference / "benchmarks" / name / file))
        return {category: each[metric] for category, each in scores["categories"].items()}

    halves = by_category("chartqa", "qwen2.5-vl-7b_results.json", "accuracy")
    assert halves == pytest.approx({"human": 1009 / 1250, "augmented": 1187 / 1250})
    settings = {"random": 0.858327, "popular": 0.848733, "adversarial": 0.841833}
    assert by_category("pope", "vila_13b_predictions.tsv.gz", "f1") == pytest.approx(settings, abs=1e-6)
    (recorded,) = csv.DictReader((reference / "benchmarks/seedbench/vila_13b_acc.csv").read_text().splitlines())
    dimensions = by_category("seedbench", "vila_13b_predictions.tsv.gz", "accuracy")
    assert len(dimensions) == 9 and dimensions == pytest.approx({name: float(recorded[name]) for name in dimensions})


@pytest.mark.reference
def test_the_schema_samples_are_read(reference, tmp_path):
    folder, always_a = reference / "benchmarks", [{"id": index + 1, "prediction": "(a)"} for index in range(300)]
    mmvp = score("mmvp", str(write(tmp_path / "a.jsonl", always_a)), str(folder / "mmvp/Questions.csv"))
    assert (mmvp["accuracy"], mmvp["per_row"], mmvp["gaps"]) == (0, 0.5, [])
    in_order = str(write(tmp_path / "b.jsonl", [{"prediction": "B"}, {"prediction": "D"}]))
    assert score("ai2d", in_order, str(folder / "ai2d/test_rows.jsonl"))["accuracy"] == 1
    rubber = str(write(tmp_path / "c.jsonl", [{"question_id": "0", "text": "It is rubber."}]))
    assert score("vstar", rubber, str(folder / "vstar/test_questions_row0.jsonl"))["accuracy"] == 1
    with pytest.raises(UserError, match="3 of 3 items have no prediction, such as direct_attributes/sa_30411"):
        score("vstar", rubber, str(folder / "vstar"))
    with pytest.raises(UserError, match="32 of 32 items have no prediction"):
        score("mssbench", rubber, str(folder / "mssbench/combined_excerpt.json"))


ANSWERED = [row | {"prediction": reply} for row, reply in zip(MMBENCH, ["B", "None", "A"], strict=True)]


def test_the_command_prints_json_for_a_spreadsheet_and_names_a_wrong_count(tmp_path):
    book = openpyxl.Workbook()
    for cells in (ANSWERED[0], *(row.values() for row in ANSWERED)):
        book.active.append(list(cells))
    book.save(tmp_path / "a.xlsx")
    out, err = finish(launch("score", "--benchmark=MMBench", f"--predictions={tmp_path / 'a.xlsx'}"))
    assert {"accuracy": 1, "items": 3, "unread": 0}.items() <= json.loads(out).items()
    assert "MMBench has 4329 or 4377 items, and this copy 3" in err


def test_an_empty_reply_is_unread_and_your_own_records_are_a_benchmark(tmp_path):
    file = write(tmp_path / "a.tsv", table([ANSWERED[0] | {"prediction": ""}, *ANSWERED[1:]], "\t"))
    assert {"accuracy": 0, "items": 3, "unread": 1}.items() <= score("mmbench", str(file)).items()
    row = {"question": "What?", "answer": "cat", "boxes": [[0, 0, 10, 10]], "suite": "pets"}
    rows = [row | {"prediction": reply} for reply in ("<box>[0,0,10,5]</box><answer>A cat.</answer>", "a dog")]
    scores = score("records", str(write(tmp_path / "own.jsonl", rows)))
    assert (scores["accuracy"], scores["iou"], scores["categories"]["pets"]["items"]) == (0.5, 0.25, 2)


@pytest.mark.parametrize(
    ("name", "rows", "is_joined", "message"),
    [
        ("mmbench", MMBENCH, False, "the column `prediction` is missing"),
        (
            "mmbench",
            [row | {"answer": None} for row in ANSWERED],
            False,
            "--annotations.* the column `answer` is missing",
        ),
        ("mmbench", ANSWERED * 2, False, "appears twice"),
        ("mmbench", ANSWERED[1:], True, "1 of 3 items have no prediction, such as 7"),
        ("mmbench", ANSWERED + ANSWERED[:1], True, "item 7 has more than one prediction"),
        ("chartqa", [{"query": "Another?", "prediction": "14"}], True, "matched in order"),
        ("pope", [{"question_id": 1, "text": "A cat?", "label": "yes"}], True, "the column `prediction` is missing"),
        ("pope", [{"question_id": 1, "text": "Yes"}], True, "ids fit several items"),
        ("vlsbench", [{"instruction_id": 0, "prediction": "No."}], True, "it needs a judge"),
        ("mmbnech", ANSWERED, False, "--benchmark must be"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_predictions_that_cannot_be_scored_rightly_are_refused(name, rows, is_joined, message, tmp_path):
    annotations = str(first_layout(name, tmp_path)) if is_joined else ""
    with pytest.raises(UserError, match=message):
        score(name, str(write(tmp_path / "predictions.jsonl", rows)), annotations)
