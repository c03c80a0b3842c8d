"""Against Qwen's own configs, tensor indexes and tokenizer."""

import dataclasses
import json
import math

import numpy as np
import pytest
from PIL import Image

from tests.helpers import noise
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.qwen import checkpoint
from var_jax.qwen.config import PRESETS, from_json
from var_jax.qwen.model import shapes
from var_jax.qwen.policy import Limits
from var_jax.qwen.tensors import release_name
from var_jax.trajectory.kinds import TAGS, Kind

pytestmark = pytest.mark.reference


@pytest.fixture(scope="module")
def processor(reference):
    return Processor(
        checkpoint.load_tokenizer(reference / "qwen2.5-vl/7b"), PRESETS["7b"].vision, Limits(3136, 12_845_056)
    )


@pytest.mark.parametrize(("size", "count"), [("7b", 8_292_166_656), ("3b", 3_754_622_976)])
def test_every_published_tensor_is_a_parameter(reference, size, count):
    folder = reference / "qwen2.5-vl"
    config, index = (
        json.loads((folder / size / name).read_text()) for name in ("config.json", "model.safetensors.index.json")
    )
    assert from_json(config, json.loads((folder / "7b/preprocessor_config.json").read_text())) == PRESETS[size]
    assert sorted(map(release_name, index["weight_map"])) == sorted(shapes(PRESETS[size]))
    assert sum(map(math.prod, shapes(PRESETS[size]).values())) == count == index["metadata"]["total_size"] // 2


@pytest.mark.parametrize(
    "question", ["What is this?", "\n  两只猫在哪里?  Cafe\u0301 <think> [1,2]\n\n", " 's 🐈 12345"]
)
@pytest.mark.parametrize("count", [0, 1, 3])
def test_prompts_equal_the_real_processors(reference, torch_reference, processor, question, count):
    images = [Image.open(reference / "photos/000000122745.jpg"), noise(332, 27), noise(1500, 1001)][:count]
    expected = torch_reference.process(reference / "qwen2.5-vl/7b", question, images)["input_ids"][0].tolist()
    assert processor.prompt(Query(question, tuple(images))).tokens == expected


def test_tags_follow_the_real_vocabulary_and_no_text_encodes_to_an_added_token(processor):
    tagged = dataclasses.replace(processor, tokenizer=processor.tokenizer.with_tags()).tokenizer
    assert [tagged.added[tag] for tag in TAGS.values()] == list(range(151_665, 151_677))
    assert max(tagged.encode("".join(tagged.added))) < 151_643
    assert np.flatnonzero(tagged.kinds == Kind.BANNED).tolist() == list(range(151_652, 151_657))
