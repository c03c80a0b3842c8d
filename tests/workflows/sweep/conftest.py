import pytest

from tests.helpers import write_records
from tests.runs import in_both, prepare


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """To the base config, for a run of two steps a stage that is then scored."""
    folder = tmp_path_factory.mktemp("inputs")
    return prepare(folder) | in_both(steps=2) | {"evaluation.data": write_records(folder / "test.jsonl", 4)}
