import dataclasses
import json

import pytest

from tests.helpers import base_policy, noise
from var_jax.data.jsonl import read_records
from var_jax.data.prompts import Processor
from var_jax.errors import UserError
from var_jax.trajectory.reply import Box

ROW = {"images": ["pics/a.jpg"], "question": "How many?", "answer": "2", "boxes": [[1, 2, 30, 40]], "source": {"id": 7}}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "pics").mkdir()
    noise(100, 60).save(tmp_path / "pics/a.jpg")
    (tmp_path / "pics/cut.jpg").write_bytes((tmp_path / "pics/a.jpg").read_bytes()[:2000])

    def read(content):
        (tmp_path / "data.jsonl").write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        records = read_records(tmp_path / "data.jsonl", Processor.of(base_policy()))
        return [dataclasses.replace(record, query=dataclasses.replace(record.query, name="")) for record in records]

    return read


def test_a_record_keeps_its_other_columns_and_finds_images_beside_the_file(read, tmp_path):
    (record,) = read(ROW)
    assert record.query.images == (tmp_path / "pics/a.jpg",)
    assert (record.answer, record.boxes, record.extras) == ("2", (Box(1, 2, 30, 40),), {"source": {"id": 7}})


def test_no_boxes_differs_from_never_annotated(read):
    assert [read(ROW | {"boxes": boxes})[0].boxes for boxes in ([], None)] == [(), None]


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff\r\n{json.dumps(ROW)}\r\n \r\n",
        {key if key == "source" else f" {key.upper()}": value for key, value in ROW.items()},
        ROW | {"images": "pics/a.jpg", "answer": 2, "boxes": ["1", 2, "30.0", 40], "options": None, "trace": ""},
    ],
)
def test_ordinary_variants_read_the_same(read, content):
    assert read(content) == read(ROW)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": ["pics/gone.jpg"]}, "gone.jpg: No such file"),
        ({"images": ["pics/cut.jpg"]}, "cut.jpg: .*truncated"),
        ({"images": ["pics/a.jpg"] * 2}, "which of the 2 images"),
        ({"images": []}, "not on one of the 0 images"),
        ({"answer": " "}, "`answer` is missing"),
        ({"boxes": [[30, 2, 1, 40]]}, "inverted"),
        ({"boxes": [[1, 2, 130, 40]]}, "outside its 100 x 60 image"),
        ({"boxes": [[0.1, 0.2, 0.5, 0.9]]}, "fractions"),
        ({"boxes": [[1, 2, float("nan"), 9]]}, "inverted, empty or outside"),
        ({"boxes": [[1, 2, 3]]}, "not \\[x1"),
        ({"boxes": [[1, 2, 3, 4]] * 1001}, "limit of 1000"),
        ({"trace": "It is two."}, "the trace must read"),
        ({"question": "x" * 4_000_000}, "under 4,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_record_is_named_by_file_line_and_cause(read, change, message):
    with pytest.raises(UserError, match=f"data.jsonl, line 3: .*{message}"):
        read(f"{json.dumps(ROW)}\n\n{json.dumps(ROW | change)}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "no records"),
        (json.dumps([ROW], indent=1), "one whole object a line"),
        ({"image": "a.jpg"}, "no `images`"),
    ],
)
def test_a_file_of_another_shape_is_refused(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)
