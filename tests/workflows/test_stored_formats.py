"""What a release wrote must open in every later one. `format_N/` is never edited: add a folder instead."""

import json
import shutil
from pathlib import Path

import pytest

import var_jax
from tests.helpers import noise
from var_jax.errors import UserError

FORMAT_1 = Path(__file__).with_name("format_1")


def test_a_model_of_format_1_gives_the_reply_that_it_gave_when_it_was_saved():
    expected = json.loads((FORMAT_1 / "reply.json").read_text())
    reply = var_jax.load(FORMAT_1).ask("What is it?", images=[noise(90, 60)], backtrack=False)
    assert (reply.prompt_ids, reply.token_ids) == (expected["prompt_ids"], expected["token_ids"])
    assert reply.logprobs == pytest.approx(expected["logprobs"], abs=1e-4)


def test_a_format_from_a_later_release_is_refused(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "models/cold_start", tmp_path / "model")
    (folder / "var_jax.json").write_text('{"format_version": 999}')
    with pytest.raises(UserError, match="upgrade var-jax"):
        var_jax.load(folder)
