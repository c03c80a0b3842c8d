"""The port against transformers, on small random checkpoints that transformers wrote."""

import numpy as np
import pytest
import scipy.special

from tests.helpers import (
    FLOAT32,
    all_logits,
    fresh_logits,
    gradient_of,
    inputs_of,
    noise,
    one_device,
    packed,
    save_model,
    tokenizer,
)
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.qwen import checkpoint
from var_jax.qwen.tensors import release_name
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.kinds import token_mask
from var_jax.trajectory.tree import chain, lay_out

QUESTION = "What colour is the circle?"
IMAGES = {"ragged windows": [noise(270, 170)], "two images": [noise(90, 200, 1), noise(150, 61, 2)], "no image": []}


@pytest.fixture(scope="module", params=[False, True], ids=["untied", "tied"])
def pair(request, torch_reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    theirs = torch_reference.write_random_checkpoint(folder, tokenizer().pretrained, vocab_size=448, tied=request.param)
    return folder, theirs, checkpoint.inspect(folder).place(one_device(), FLOAT32)


def prompt_for(policy, images):
    return Processor.of(policy).prompt(Query(QUESTION, tuple(images)))


@pytest.mark.parametrize("images", IMAGES.values(), ids=IMAGES)
def test_tokens_positions_and_logits(pair, torch_reference, images):
    folder, theirs, policy = pair
    inputs, prompt = torch_reference.process(folder, QUESTION, images), prompt_for(policy, images)
    assert prompt.tokens == inputs["input_ids"][0].tolist()
    if images:
        positions, _ = theirs.model.get_rope_index(
            inputs["input_ids"], inputs["mm_token_type_ids"], inputs["image_grid_thw"]
        )
        np.testing.assert_array_equal(lay_out([chain(prompt.spans)]).positions.T, positions[:, 0])
    np.testing.assert_allclose(
        fresh_logits(policy, prompt.spans), torch_reference.logits(theirs, inputs), atol=1e-4, rtol=0
    )


def test_rows_with_different_images_score_in_a_batch_as_they_do_alone(pair, torch_reference):
    folder, theirs, policy = pair
    sets = [[], IMAGES["ragged windows"], [*IMAGES["two images"], noise(56, 56)]]
    rows = [[chain(prompt_for(policy, images).spans)] for images in sets]
    together = all_logits(policy.config, policy.weights, inputs_of(rows, 128, policy.config))
    for ours, images in zip(together, sets, strict=True):
        alone = torch_reference.logits(theirs, torch_reference.process(folder, QUESTION, images))
        np.testing.assert_allclose(ours[: len(alone)], alone, atol=1e-4, rtol=0)


def test_cached_decoding_of_unequal_rows(pair, torch_reference):
    folder, theirs, policy = pair
    searcher = Searcher(policy, SearchSettings(plain=True, max_tokens=12, rows=3, slice_tokens=5))
    groups = searcher.search([Request(prompt_for(policy, images)) for images in IMAGES.values()])
    for (reply,), images in zip(groups, IMAGES.values(), strict=True):
        ids = reply.token_ids
        inputs = torch_reference.extend(torch_reference.process(folder, QUESTION, images), ids)
        logits = torch_reference.logits(theirs, inputs)[-len(ids) - 1 : -1]
        mask = token_mask(np.array(reply.path[0].allowed), policy.kinds)
        expected = scipy.special.log_softmax(np.where(mask, logits, -np.inf), axis=-1)
        assert ids == expected.argmax(-1).tolist()
        np.testing.assert_allclose(reply.logprobs, expected.max(-1), atol=1e-4, rtol=0)


def test_gradients(pair, torch_reference):
    folder, theirs, policy = pair
    images, said = IMAGES["two images"], Processor.of(policy).said("The circle is red.")
    inputs = torch_reference.extend(torch_reference.process(folder, QUESTION, images), said.tokens)
    loss, expected = torch_reference.loss_and_gradients(theirs, inputs, last=len(said.tokens))

    batch = packed([chain(prompt_for(policy, images).spans, [said])], 128)
    gradients, metrics = gradient_of(policy, batch, remat="nothing")
    assert metrics["loss"] == pytest.approx(loss, abs=1e-5)
    assert set(map(release_name, expected)) == set(gradients)
    for name, gradient in expected.items():
        np.testing.assert_allclose(gradients[release_name(name)], gradient, atol=1e-5, rtol=1e-4, err_msg=name)


def test_transformers_opens_a_saved_policy(pair, torch_reference, tmp_path):
    folder, theirs, policy = pair
    save_model(checkpoint.Contents.of(policy), tmp_path)
    before, after = (torch_reference.process(place, QUESTION, IMAGES["ragged windows"]) for place in (folder, tmp_path))
    reloaded = type(theirs).from_pretrained(tmp_path)
    np.testing.assert_array_equal(torch_reference.logits(reloaded, after), torch_reference.logits(theirs, before))
