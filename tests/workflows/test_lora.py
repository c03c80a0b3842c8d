"""LoRA through a whole run, and what `export` makes of it."""

import dataclasses
import json
import shutil
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

import var_jax
from tests.helpers import FLOAT32, TINY, base_policy, fresh_logits, noise, one_device, tokenizer, write_random_model
from tests.runs import in_both, metrics_of, prepare, settings_of, weights_of
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.errors import UserError
from var_jax.qwen import checkpoint, lora, tensors
from var_jax.qwen.model import EMBEDDING, HEAD, is_adapter
from var_jax.qwen.policy import with_tags
from var_jax.workflows import models
from var_jax.workflows.export import export
from var_jax.workflows.train import train

pytestmark = pytest.mark.xdist_group("lora")
QUERY = Query("What is it?", (noise(300, 200),))
MATRIX = "model.layers.1.self_attn.q_proj"


def logits_of(model):
    with models.opened(str(model)) as opened:
        policy = opened.contents.place(one_device(), FLOAT32)
    return fresh_logits(policy, Processor.of(policy).prompt(QUERY).spans, policy.tokenizer.tag_ids)


@pytest.fixture(scope="module", params=[False, True], ids=["untied", "tied and grown"])
def run(request, tmp_path_factory):
    """A cold start and GRPO, both with LoRA, of a bfloat16 model that has no tags yet."""
    folder = tmp_path_factory.mktemp("lora")
    changes = prepare(folder) | in_both(**{"lora.rank": 4, "steps": 3}) | {"limits.max_pixels": 20_000}
    changes |= {"cold_start.optimizer.tag_learning_rate": 1e-2, "search.max_tokens": 128, "grpo.row_tokens": 256}
    tied = dataclasses.replace(TINY, tie_word_embeddings=True, vocab_size=tokenizer().size)
    changes["model"] = write_random_model(folder / "base", tied if request.param else TINY)
    train(settings_of(changes), folder / "run")
    return folder / "run", changes


def test_fresh_adapters_change_nothing():
    policy = with_tags(base_policy())
    adapted, spans = lora.with_adapters(policy, lora.LoraSettings(4), seed=0), Processor.of(policy).prompt(QUERY).spans
    tags = policy.tokenizer.tag_ids
    np.testing.assert_allclose(fresh_logits(adapted, spans, tags), fresh_logits(policy, spans, tags), atol=1e-6)


def test_only_adapters_and_tags_train_and_grpo_goes_on_with_them_from_a_kl_of_0(run):
    workdir, changes = run
    base, cold, final = map(weights_of, (changes["model"], f"{workdir}:cold_start", workdir))
    for name, weight in base.items():
        np.testing.assert_array_equal(final[name][: len(weight)], weight)
    adapters = set(filter(is_adapter, final))
    assert set(tensors.in_file(workdir / "models/grpo" / models.TRAINED)) == adapters == final.keys() - base.keys()
    assert len(adapters) == 2 * 7 * 2 + len({EMBEDDING, HEAD} & base.keys())
    assert all((cold[name] != final[name]).any() and cold[name].any() for name in adapters)
    spelt = base[EMBEDDING][tokenizer().encode("<visual_perception>")].astype(np.float32).mean(0)
    assert np.median(np.abs(cold["model.embed_tokens.tag_rows"][0] - spelt)) > 3e-3  # At their own rate.
    first, *_, last = metrics_of(workdir)[3:]
    assert first["kl"] < 1e-10 < last["kl"] and last["logprob_gap"] < 1e-5


def test_a_moved_run_opens_and_a_changed_base_is_named(run, tmp_path):
    moved = shutil.copytree(run[0], tmp_path / "moved")
    np.testing.assert_array_equal(logits_of(f"{moved}:2"), logits_of(f"{run[0]}:2"))
    stamp = moved / "models/cold_start" / models.STAMP
    stamp.write_text(stamp.read_text().replace(str(run[1]["model"]), str(run[0].with_name("model"))))
    with pytest.raises(UserError, match=r"cold_start/var_jax.json names the model .* has changed since"):
        var_jax.load(moved)


def test_a_later_run_merges_the_adapters_or_keeps_their_rank(run, tmp_path):
    changes = run[1] | {"model": run[0], "cold_start.steps": 0, "grpo.steps": 1}
    with pytest.raises(UserError, match="already has adapters of rank 4"):
        train(settings_of(changes | {"grpo.lora.rank": 8}), tmp_path / "other")
    train(settings_of(changes | {"grpo.lora.rank": 0, "grpo.optimizer.learning_rate": 1e-12}), tmp_path / "full")
    assert not any(map(is_adapter, weights_of(tmp_path / "full")))
    np.testing.assert_allclose(logits_of(tmp_path / "full"), logits_of(run[0]), atol=1e-5)


def test_transformers_alone_loads_the_export_and_gives_our_logits(run, torch_reference, tmp_path):
    assert export(str(run[0]), tmp_path).dtype == "float32"
    theirs, loading = torch_reference.load(tmp_path)
    assert not any(loading.values())
    assert theirs.config.tie_word_embeddings == (HEAD not in weights_of(tmp_path))
    with models.opened(str(run[0])) as (_, contents, _):
        prompt = Processor(contents.tokenizer, contents.config.vision, contents.limits).prompt(QUERY)
    inputs = torch_reference.process(tmp_path, QUERY.question, QUERY.images)
    assert inputs["input_ids"][0].tolist() == prompt.tokens and inputs["image_grid_thw"].tolist() == [[1, 8, 12]]
    inputs = torch_reference.extend(inputs, contents.tokenizer.tag_ids)
    np.testing.assert_allclose(torch_reference.logits(theirs, inputs), logits_of(run[0]), atol=1e-4)
    assert np.abs(logits_of(run[0]) - logits_of(f"{run[0]}:cold_start")).max() > 1e-3


def test_transformers_does_not_mistake_the_adapters_folder_for_a_model(run, torch_reference):
    with pytest.raises(OSError, match="no file named"):
        torch_reference.load(run[0] / "models/grpo")


def test_the_export_reports_what_bfloat16_loses_and_suppresses_the_backtrack(run, tmp_path):
    report, weights = export(str(run[0]), tmp_path, "bfloat16"), weights_of(run[0])
    exported, lost, changed = weights_of(tmp_path), 0, 0
    for name in (name.removesuffix(".lora_A") for name in weights if name.endswith("lora_A")):
        change = 2 * weights[f"{name}.lora_B"].astype(float) @ weights[f"{name}.lora_A"]
        kept = exported[f"{name}.weight"].astype(float) - weights[f"{name}.weight"].astype(float)
        lost, changed = lost + np.square(kept - change).sum(), changed + np.square(change).sum()
    assert report.rounding["bfloat16"].of_adapters == pytest.approx((lost / changed) ** 0.5, rel=1e-3)
    assert {weight.dtype.name for weight in exported.values()} == {"bfloat16"}

    added = checkpoint.load_tokenizer(tmp_path).added
    generation = json.loads((tmp_path / "generation_config.json").read_text())
    assert {added["<backtrack>"], added["<|image_pad|>"]} <= set(generation["suppress_tokens"])
    assert generation["eos_token_id"] == [added["<|im_end|>"], added["<|endoftext|>"]]
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    assert var_jax.load(tmp_path).settings.max_tokens == 128
    with pytest.raises(UserError, match="is not empty"):
        export(str(run[0]), tmp_path)


def test_loading_and_exporting_hold_one_file_at_most(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "FILE_BYTES", 4_000_000)
    deep = dataclasses.replace(TINY, num_hidden_layers=16, intermediate_size=16_384)
    contents = checkpoint.inspect(write_random_model(tmp_path / "model", deep))
    monkeypatch.setattr(checkpoint, "load_tokenizer", lambda _: contents.tokenizer)
    assert sum(tensor.nbytes for tensor in contents.tensors.values()) > 50_000_000
    tracemalloc.start()
    export(str(tmp_path / "model"), tmp_path / "out", "float32")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4_000_000 < peak < 12_000_000
    assert weights_of(tmp_path / "out")[f"{MATRIX}.weight"].dtype == jnp.float32
