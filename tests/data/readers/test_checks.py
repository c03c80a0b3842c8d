import pytest
from PIL import Image

from tests.sources import RULER, read, write
from var_jax.data.readers.source import Reader, ReadSettings
from var_jax.errors import UserError

ROW = {"images": ["pics/a.jpg"], "question": "How many?", "answer": "2", "boxes": [[1, 2, 30, 40]]}
TRACE = "<visual_perception>a<box>[1,2,300,4]</box></visual_perception><think></think><answer>2</answer>"
BAD = [
    ({"images": ["pics/gone.jpg"]}, "missing image", "gone.jpg: No such file"),
    ({"images": ["pics"]}, "missing image", "pics: Is a directory"),
    ({"images": ["https://example.com/a.jpg"]}, "missing image", "is not fetched"),
    ({"images": ["pics/cut.jpg"]}, "bad image", "cut.jpg: .*truncated"),
    ({"images": ["data.jsonl"]}, "bad image", "not in a format"),
    ({"images": ["pics/a.jpg"] * 2}, "bad box", "which of the 2 images"),
    ({"images": ["pics/a.jpg"] * 65}, "too long", "limit of 64"),
    ({"images": []}, "bad box", "not on one of the 0 images"),
    ({"answer": " "}, "no answer", "`answer` is missing"),
    ({"answer": float("nan")}, "no answer", "`answer` is missing"),
    ({"boxes": [[30, 2, 1, 40]]}, "bad box", "inverted"),
    ({"boxes": [[1, 2, 130, 40]]}, "bad box", "outside its 100 x 60 image"),
    ({"boxes": [[0.1, 0.2, 0.5, 0.9]]}, "bad box", "fractions"),
    ({"boxes": [[1, 2, float("nan"), 9]]}, "bad box", "inverted, empty or outside"),
    ({"boxes": [[1, 2, 3]]}, "bad box", "not \\[x1"),
    ({"boxes": [[1, 2, 3, 4]] * 1001}, "too long", "limit of 1000"),
    ({"trace": "It is two."}, "bad trace", "the trace must read"),
    ({"trace": TRACE}, "bad box", "outside"),
    ({"wrong_traces": [TRACE]}, "bad box", "outside"),
    ({"question": "Why? " * 40_000}, "too long", "max_prompt_tokens=32768"),
    ({"question": "x" * 9_000_000}, "too long", "under 4,000,000"),
    ({"question": "cut \ud83d"}, "unreadable", "half of a character"),
]


@pytest.mark.parametrize(("change", "reason", "message"), BAD, ids=lambda value: ascii(value)[:30])
def test_a_bad_record_is_named_by_file_line_and_cause(folder, change, reason, message):
    with pytest.raises(UserError, match=rf"1 of 3 records are bad \(1 {reason}\).*\n.*data.jsonl, line 2: .*{message}"):
        read(write(folder / "data.jsonl", [ROW, ROW | change, ROW]))


def test_skipping_keeps_the_good_records_in_order_and_counts_the_rest(folder):
    rows = [row for index, (change, *_) in enumerate(BAD) for row in (ROW | change, ROW | {"answer": index})]
    reader = Reader(ReadSettings(source=str(write(folder / "data.jsonl", rows)), skip_bad=True), RULER)
    assert [int(checked.record.answer) for checked in reader] == list(range(len(BAD)))
    assert [each.reason for each in reader.dropped] == [reason for _, reason, _ in BAD]


def test_skipping_everything_is_an_error_that_asks_for_the_images(folder):
    file = write(folder / "elsewhere/data.jsonl", [ROW])
    with pytest.raises(UserError, match=r"sought in .*elsewhere; .* --images"):
        read(file, skip_bad=True)
    assert len(read(file, images=str(folder))) == 1


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("a.png", (20_000, 20_000), "over 150,000,000"), ("a.png", (2010, 10), "aspect"), ("a.eps", (9, 9), "PostScript")],
)
def test_an_image_past_a_limit_is_refused(folder, name, size, message):
    Image.new("L" if name == "a.eps" else "1", size).save(folder / name)
    with pytest.raises(UserError, match=message):
        read(write(folder / "data.jsonl", [ROW | {"images": [name]}]))
