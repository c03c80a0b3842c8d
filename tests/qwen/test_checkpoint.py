import dataclasses
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from tests.helpers import FLOAT32, base_policy, one_device, save_model
from var_jax.data.record import Query
from var_jax.errors import UserError
from var_jax.qwen import checkpoint, tensors
from var_jax.qwen.checkpoint import Contents
from var_jax.qwen.config import PRESETS
from var_jax.qwen.model import EMBEDDING, HEAD, cast, random_weights, shapes, shardings
from var_jax.qwen.policy import with_tags
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.sharding import MeshShape, make_mesh
from var_jax.trajectory.kinds import TAGS, Kind


@pytest.fixture
def folder(tmp_path):
    save_model(Contents.of(base_policy()), tmp_path)
    return tmp_path


def rewrite(folder, weights=lambda stored: stored, config=lambda stored: stored):
    (file,) = folder.glob("*.safetensors")
    safetensors.numpy.save_file(weights(safetensors.numpy.load_file(file)), file)
    (folder / "config.json").write_text(json.dumps(config(json.loads((folder / "config.json").read_text()))))


@pytest.mark.parametrize(
    ("name", "count"), [("3b", 3_754_622_976), ("7b", 8_292_166_656), ("32b", 33_452_718_336), ("72b", 73_410_777_344)]
)
def test_presets_have_the_published_sizes(name, count):
    assert sum(map(math.prod, shapes(PRESETS[name]).values())) == count


def test_bfloat16_files_load_straight_onto_a_mesh(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "FILE_BYTES", 30_000)
    policy, mesh = base_policy(), make_mesh(MeshShape(fsdp=2, tensor=2))
    policy = dataclasses.replace(policy, weights=cast(policy.weights, jnp.bfloat16))
    save_model(Contents.of(policy), tmp_path)
    loaded = checkpoint.inspect(tmp_path).place(mesh, FLOAT32, exact=lambda name: True)
    assert loaded.weights[HEAD].dtype == jnp.bfloat16
    assert checkpoint.inspect(tmp_path).place(mesh, FLOAT32).weights[HEAD].dtype == FLOAT32
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert (loaded.config, loaded.limits) == (policy.config, policy.limits)
    assert {name: weight.sharding for name, weight in loaded.weights.items()} == shardings(policy.config, mesh)
    jax.tree.map(np.testing.assert_array_equal, loaded.weights, policy.weights)


def test_the_newer_key_and_config_layout_loads(folder):
    def rename(key):
        return key.replace("model.", "model.language_model.").replace("visual.", "model.visual.")

    def nest(config):
        return {key: config.pop(key) for key in ("model_type", "vision_config")} | {"text_config": config}

    rewrite(folder, lambda stored: {rename(key): value for key, value in stored.items()}, nest)
    jax.tree.map(
        np.testing.assert_array_equal,
        checkpoint.inspect(folder).place(one_device(), FLOAT32).weights,
        base_policy().weights,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": lambda w: {k: v for k, v in w.items() if k != HEAD}}, "absent: lm_head.weight"),
        ({"weights": lambda w: w | {"model.extra": w[HEAD]}}, "unknown tensors: model.extra"),
        ({"weights": lambda w: w | {HEAD: w[HEAD][:5]}}, r"lm_head.weight has shape \(5, 32\)"),
        ({"config": lambda c: c | {"tie_word_embeddings": True}}, "differs from the embedding"),
        ({"config": lambda c: c | {"text_config": {"tie_word_embeddings": True}}}, "make them agree"),
        ({"config": lambda c: c | {"model_type": "llama"}}, "not qwen2_5_vl"),
        ({"config": lambda c: c | {"rope_scaling": {"type": "yarn"}}}, "yarn"),
    ],
)
def test_a_contradictory_checkpoint_is_named(folder, change, message):
    rewrite(folder, **change)
    with pytest.raises(UserError, match=message):
        checkpoint.inspect(folder)


@pytest.mark.parametrize("pattern", ["config.json", "*.safetensors", "tokenizer.json"])
def test_a_missing_file_is_named(folder, pattern):
    (file,) = folder.glob(pattern)
    file.unlink()
    with pytest.raises(UserError, match=file.name):
        checkpoint.inspect(folder)


def test_a_greedy_generation_config_does_not_reach_the_rollouts(folder):
    (folder / "generation_config.json").write_text('{"top_k": 1, "temperature": 1e-6, "repetition_penalty": 1.05}')
    settings = SearchSettings(plain=True, temperature=1.0, max_tokens=8, rows=8)
    searcher = Searcher(checkpoint.inspect(folder).place(one_device(), FLOAT32), settings)
    (group,) = searcher.search([Request(searcher.processor.prompt(Query("?")))], samples=8)
    assert len({tuple(reply.token_ids) for reply in group}) == 8


def test_a_hub_id_is_downloaded_and_a_mistyped_folder_is_not(folder, monkeypatch):
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda model, allow_patterns: {"Qwen/tiny": str(folder)}[model]
    )
    assert checkpoint.find("Qwen/tiny") == folder
    with pytest.raises(UserError, match="neither a folder nor a hub id"):
        checkpoint.find(str(folder / "typo"))


@pytest.mark.parametrize("spare_rows", [0, 30])
def test_tags_take_spare_rows_and_start_from_their_spelling(spare_rows):
    base = base_policy()
    config = dataclasses.replace(base.config, vocab_size=base.tokenizer.size + spare_rows)
    base = dataclasses.replace(base, config=config, weights=random_weights(config, base.mesh, 0))
    tagged, size = with_tags(base), base.tokenizer.size
    assert tagged.config.vocab_size == (config.vocab_size if spare_rows else 512)
    assert tagged.kinds[size : size + 13].tolist() == [*TAGS, Kind.BANNED] and not base.tokenizer.has_tags
    for name in (EMBEDDING, HEAD):
        before, after = np.asarray(base.weights[name]), np.asarray(tagged.weights[name])
        np.testing.assert_array_equal(after[:size], before[:size])
        np.testing.assert_allclose(after[size + 4], before[base.tokenizer.encode("<node>")].mean(0), atol=1e-6)
        assert len(np.unique(after[size : size + 12], axis=0)) == 12
