"""The real kernel and driver under scripted logits."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import noise, tagged_policy
from var_jax.data.prompts import Processor
from var_jax.data.record import Query
from var_jax.rewards import well_formed
from var_jax.search.driver import Request, Searcher
from var_jax.search.kernel import decode_slice
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.grammar import MIN_TOKENS
from var_jax.trajectory.kinds import DIGITS, KINDS, TAGS, Kind, token_mask
from var_jax.trajectory.reply import Role, Stop


@jax.jit
def scripted_slice(bias, rows, rules, kinds):
    """Each kind as a whole has the logit `bias[kind]`, however many tokens it holds."""
    logits = bias[kinds] - jnp.log(jnp.bincount(kinds, length=KINDS))[kinds]

    def next_token(memory, rows, allowed, temperature):
        return jax.nn.log_softmax(jnp.where(token_mask(allowed, kinds), logits / temperature, -jnp.inf)), memory

    return decode_slice(next_token, None, rows, rules, kinds)[1]


class ScriptedEngine:
    def __init__(self, bias, policy, *sizes):
        self.bias, self.kinds = bias, policy.kinds

    def reserve(self, prompt_tokens):
        pass

    def store(self, prompts):
        pass

    def decode(self, rows, rules, scheduler):
        return jax.tree.map(np.array, scripted_slice(self.bias, rows, rules, self.kinds))

    def follows(self, rows, nodes):
        return [rows.path.key[row, depth, 0] % 100 / 100 for row, depth in nodes]


def search(favoured, samples, images=1, **settings):
    bias = np.zeros(KINDS, np.float32)
    bias[list(favoured)] = list(favoured.values())
    settings = SearchSettings(
        **{"max_tokens": 128, "max_depth": 4, "temperature": 1.0, "rows": 64, "rows_per_prompt": 64} | settings
    )
    searcher = Searcher(tagged_policy(), settings, functools.partial(ScriptedEngine, bias))
    prompt = Processor.of(tagged_policy()).prompt(Query("?", (noise(56, 56),) * images))
    return settings, searcher.search([Request(prompt)], samples)[0]


def assert_sound(reply, settings):
    assert well_formed(reply.text) and reply.answer and reply.perception
    assert reply.tokens_spent <= settings.max_tokens
    children = collections.Counter(vertex.parent for vertex in reply.vertices[1:] if vertex.role != Role.BACKTRACK)
    assert max(children.values()) <= settings.max_children
    kinds = tagged_policy().tokenizer.kinds
    for vertex in reply.vertices[1:]:
        assert vertex.depth == reply.vertices[vertex.parent].depth + 1
        assert not {Kind.BANNED, Kind.CONTROL, Kind.END_OF_TEXT} & set(kinds[vertex.tokens])
        if vertex.role == Role.NODE:
            assert vertex.depth <= settings.max_depth and kinds[vertex.tokens[1:3]].tolist() == [0, vertex.depth]
        if vertex.role == Role.BACKTRACK:
            assert int(vertex.content) < vertex.depth - 1


CLOSERS = dict.fromkeys([Kind.PERCEPTION_END, Kind.NODE_END, Kind.ANSWER_END], 4)
HOSTILE = {
    "whitespace": {Kind.BLANK: 50},
    "digits": {**dict.fromkeys(DIGITS, 50), Kind.BOX: 60},
    "backtracks": {**CLOSERS, Kind.BACKTRACK: 50},
    "nodes": {**CLOSERS, Kind.NODE: 50},
    "placeholders": {Kind.BANNED: 50, Kind.CONTROL: 50, Kind.END_OF_TEXT: 50, Kind.END_OF_TURN: 50},
    "closing tags": dict.fromkeys(TAGS, 50),
    "not a number": {Kind.TEXT: np.nan, Kind.DONE: np.inf},
    "nothing": dict.fromkeys(range(KINDS), -np.inf),
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("decoding", [{"temperature": 0.0}, {"temperature": 0.0, "fork_retries": True}, {}], ids=str)
def test_hostile_logits_end_in_a_sound_reply(name, decoding):
    settings, replies = search(HOSTILE[name], 64, max_tokens=100, **decoding)
    for reply in replies:
        assert_sound(reply, settings)


def test_thousands_of_random_searches_are_sound_and_independent_of_the_slice_length():
    rng, stops = np.random.default_rng(0), collections.Counter()
    for trial in range(48):
        favoured = dict(enumerate(rng.normal(0, 1.5, KINDS) + 2 * np.isin(np.arange(KINDS), list(CLOSERS))))
        limits = {
            "max_children": int(rng.integers(1, 5)),
            "max_tokens": int(rng.integers(97, 129)),
            "images": trial % 3,
        }
        limits["validators"] = ("geometric", "coherence", "semantic")[: 1 + trial // 16]
        settings, replies = search(favoured, 64, slice_tokens=int(rng.integers(1, 9)), **limits)
        assert replies == search(favoured, 64, slice_tokens=200, **limits)[1]
        for reply in replies:
            assert_sound(reply, settings)
            stops[reply.stop] += 1
    assert min(stops[stop] for stop in Stop) > 100


def test_the_smallest_budget_still_closes_a_reply():
    settings, replies = search({Kind.TEXT: 50}, 8, max_tokens=MIN_TOKENS)
    for reply in replies:
        assert_sound(reply, settings)
        assert (reply.stop, reply.tokens_spent) == (Stop.BUDGET, MIN_TOKENS)


def test_a_policy_that_always_backtracks_finishes_its_last_try():
    for reply in search(HOSTILE["backtracks"] | {Kind.NODE: -50, Kind.BOX: -50}, 8, validators=())[1]:
        assert [vertex.role for vertex in reply.vertices[1:]] == [Role.PERCEPTION, Role.BACKTRACK] * 3 + [Role.ANSWER]
        assert (reply.stop, reply.path[0]) == (Stop.TRIES, reply.vertices[5])


def test_when_every_attempt_is_rejected_one_of_them_is_returned():
    for reply in search(CLOSERS | {Kind.DONE: 50, Kind.BOX: -50, Kind.END_OF_TURN: -50}, 8)[1]:
        assert [vertex.rejection.validator for vertex in reply.vertices if vertex.role == Role.ANSWER] == [
            "semantic"
        ] * 3
        assert reply.stop == Stop.TRIES and reply.path[-1].role == Role.ANSWER


def test_a_whole_attempt_is_preferred_to_a_retry_that_the_budget_closes():
    favoured = CLOSERS | {Kind.DONE: 50, Kind.BOX: -50, Kind.END_OF_TURN: -50}
    for reply in search(favoured, 8, images=0, max_tokens=30, validators=("semantic",), temperature=0.0)[1]:
        assert [vertex.role for vertex in reply.vertices[1:]] == [Role.PERCEPTION, Role.ANSWER] * 2
        assert (reply.leaf, reply.stop) == (2, Stop.TRIES)


def test_greedy_first_tries_agree_and_retries_sample():
    favoured = {**dict.fromkeys(CLOSERS, 9), Kind.TEXT: 8, Kind.BACKTRACK: 50, Kind.BOX: -50}
    _, replies = search(favoured, 16, temperature=0.0, validators=())
    assert len({tuple(reply.vertices[1].tokens) for reply in replies}) == 1
    assert len({tuple(reply.vertices[3].tokens) for reply in replies}) > 8


def test_without_backtracking_a_search_is_one_path():
    settings, replies = search(HOSTILE["backtracks"], 32, backtrack=False)
    for reply in replies:
        assert_sound(reply, settings)
        assert reply.path == list(reply.vertices[1:]) and not reply.rejections


def test_samples_follow_the_masked_distribution():
    _, replies = search(CLOSERS | {Kind.DONE: 1, Kind.BOX: -50}, 2000, validators=(), temperature=0.5)
    first_steps = collections.Counter(reply.vertices[2].role for reply in replies)
    assert first_steps[Role.ANSWER] / 2000 == pytest.approx(np.e**2 / (np.e**2 + 2), abs=0.03)


@pytest.mark.parametrize("stop", [Kind.END_OF_TURN, Kind.END_OF_TEXT])
def test_plain_mode_ends_on_either_stop_token_and_keeps_it(stop):
    favoured = {Kind.BANNED: 90, Kind.TEXT: 50, stop: 49}
    kinds = tagged_policy().tokenizer.kinds
    for reply in search(favoured, 32, plain=True)[1]:
        assert kinds[reply.token_ids].tolist() == [Kind.TEXT] * (len(reply.token_ids) - 1) + [stop]
        assert reply.stop == Stop.DONE and "<|" not in reply.text


def test_plain_mode_stops_at_the_budget():
    for reply in search({Kind.TEXT: 50}, 4, plain=True, max_tokens=128)[1]:
        assert (reply.stop, len(reply.token_ids)) == (Stop.BUDGET, 128)


def test_changing_a_limit_does_not_recompile():
    search({}, 4)
    compiled = scripted_slice._cache_size()
    search({}, 4, max_tokens=110, max_children=2, temperature=0.3, slice_tokens=3, backtrack=False)
    assert scripted_slice._cache_size() == compiled
