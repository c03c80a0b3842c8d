import pytest

from tests.sources import read, write
from var_jax.data.readers.files import find
from var_jax.errors import UserError

ROW = {"images": [], "question": "Q", "answer": "A"}


def test_a_folder_gives_its_shards_in_order_and_never_its_test_files(tmp_path):
    for name in ("data/train-1.parquet", "data/train-0.parquet", "data/test-0.parquet", "val.parquet", "latest.jsonl"):
        write(tmp_path / name, [ROW | {"answer": name}])
    assert [record.answer for record in read(tmp_path)] == ["data/train-0.parquet", "data/train-1.parquet"]
    assert find(str(tmp_path)).left_out == ("data/test-0.parquet", "latest.jsonl", "val.parquet")


@pytest.mark.parametrize("source", ["nowhere/train.jsonl", "tests/nothing", "./a/b", "nothing"])
def test_a_mistyped_path_is_not_sought_on_the_hub(source):
    with pytest.raises(UserError, match="no such file or folder"):
        find(source)
