import pytest

from tests.helpers import noise


@pytest.fixture
def folder(tmp_path):
    """Holds `pics/a.jpg`, of 100 x 60, and `pics/cut.jpg`."""
    (tmp_path / "pics").mkdir()
    noise(100, 60).save(tmp_path / "pics/a.jpg")
    (tmp_path / "pics/cut.jpg").write_bytes((tmp_path / "pics/a.jpg").read_bytes()[:2000])
    return tmp_path
