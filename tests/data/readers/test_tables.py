import json
import random

import pytest

from tests.sources import read, write
from var_jax.data.readers.fields import as_list
from var_jax.errors import UserError
from var_jax.trajectory.reply import Box

ROW = {"images": ["pics/a.jpg"], "question": "Cafés, how many?", "answer": "2", "boxes": [[1, 2, 30, 40]], "id": "7"}
HEADER, CELLS = "images,question,answer,boxes,id", 'pics/a.jpg,"Cafés, how many?",2,"[[1,2,30,40]]",7'


def test_a_record_keeps_its_other_columns_and_finds_images_beside_the_file(folder):
    (record,) = read(write(folder / "data.jsonl", [ROW | {"id": {"n": 7}}]))
    assert record.query.images == (folder / "pics/a.jpg",)
    assert (record.answer, record.boxes, record.extras) == ("2", (Box(1, 2, 30, 40),), {"id": {"n": 7}})


def test_no_boxes_differs_from_never_annotated(folder):
    rows = [ROW | {"boxes": boxes} for boxes in ([], None)]
    text = f"{HEADER}\npics/a.jpg,Q,2,[],7\npics/a.jpg,Q,2,,7"
    for name, content in {"a.jsonl": rows, "a.json": rows, "a.parquet": rows, "a.csv": text}.items():
        assert [record.boxes for record in read(write(folder / name, content))] == [(), None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f"\ufeff\r\n{json.dumps(ROW)}\r\n \r\n"),
        ("a.jsonl", [{key if key == "id" else f" {key.upper()}": value for key, value in ROW.items()}]),
        ("a.jsonl", [ROW | {"images": "pics/a.jpg", "answer": 2, "boxes": ["1", 2, "30.0", 40], "trace": ""}]),
        ("a.jsonl", [ROW | {"question": "Cafe\u0301s, how many? ", "options": None}]),
        ("a.jsonl", json.dumps([ROW], indent=1)),
        ("a.txt", json.dumps(ROW)),
        ("a.JSON", "\ufeff" + json.dumps([ROW], indent=1)),
        ("a.json", json.dumps(ROW, indent=1)),
        ("a.parquet", [ROW]),
        ("a.csv", f"{HEADER}\n{CELLS}"),
        ("a.CSV", f"\ufeffMy records\r\n\r\n{HEADER.title().replace('Id', 'id')},\r\n,,,,\r\n{CELLS},\r\n \r\n"),
        ("a.csv", "sep=;\nid; answer; question; image; boxes\n7; 2; Cafés, how many?; pics/a.jpg; [1, 2, 30, 40]"),
        ("a.tsv", f"{HEADER}\n".replace(",", "\t") + "['pics/a.jpg']\tCafés, how many?\t2\t[(1, 2, 30, 40)]\t7"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_ordinary_variants_read_the_same(folder, name, content):
    assert read(write(folder / name, content)) == read(write(folder / "clean.jsonl", [ROW]))


def test_any_list_of_text_comes_back_from_its_repr_and_from_json():
    rng = random.Random(0)
    for _ in range(2000):
        texts = ["".join(rng.choices("a'\"\\ ()[],x\n\t\xa0\u200b\U000e0001é$/", k=rng.randrange(8))) for _ in range(3)]
        assert as_list(repr(texts)) == as_list(repr(tuple(texts))) == as_list(json.dumps(texts)) == texts
    assert as_list(r"['\$5']") == ["\\$5"]


def test_a_list_as_pandas_writes_it_is_read_and_never_run(folder):
    options = ["it's (red)", 'the "blue"', "both ' and \"", "a\\b"]
    cell = repr(options).replace('"', '""')
    (record,) = read(write(folder / "a.csv", f'images,question,answer,options\n[],Q,A,"{cell}"'))
    assert list(record.query.options) == options
    code = f"[open('{folder}/ran', 'w')]"
    with pytest.raises(UserError, match="`options` must be a list"):
        read(write(folder / "a.csv", f'images,question,answer,options\n[],Q,A,"{code}"'))
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "\n", "no records"),
        ("a.jsonl", '{"question": "Q",', "line 1: not JSON"),
        ("a.jsonl", [{"photo": "a.jpg", "question": "Q", "answer": "A"}], "no `images`"),
        ("a.jsonl", [{"prompt": "Q"}], "fit no known format"),
        ("a.jsonl", '{"question": ' + "[" * 100_000, "line 1: not JSON"),
        ("a.json", json.dumps([ROW, ROW])[:-30], "a.json: record 2: not JSON"),
        ("a.json", [ROW, ROW | {"question": "x" * 9_000_000}], "a.json: record 2: .*under 4,000,000"),
        ("a.csv", "a,b\n1,2", "is a header"),
        ("a.csv", f"{HEADER},Answer\n{CELLS},3", "twice"),
        ("a.csv", f"{HEADER}\n{CELLS}\n\n" + CELLS.replace('"', ""), "a.csv, line 4: it has more cells"),
        ("a.csv", f"{HEADER}\n,Q,2,[],7", "line 2: no `images`"),
        ("a.csv", f'{HEADER}\na,"Q' + "more\n" * 1_000_000, "line 2: .*quote left open"),
        ("a.parquet", "PAR1", "not a whole parquet file"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_file_of_another_shape_is_refused(folder, name, content, message):
    with pytest.raises(UserError, match=message):
        read(write(folder / name, content))


def test_another_encoding_is_named(folder):
    (folder / "a.csv").write_bytes(f"{HEADER}\n{CELLS}".encode("cp1252"))
    with pytest.raises(UserError, match=r"a\.csv: it is not UTF-8"):
        read(folder / "a.csv")
