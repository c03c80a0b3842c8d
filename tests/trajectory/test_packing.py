import numpy as np
import pytest

from var_jax.trajectory.packing import Group, pack
from var_jax.trajectory.tree import Span


def group(prompt, replies, name=0):
    """Each reply has two branches, and every token says where it belongs."""
    branches = [[Span([(name, index)] * part) for part in (size - 1, 1)] for index, size in enumerate(replies)]
    return Group([Span([name] * prompt)], branches)


def sizes(packed):
    return [[len(tree) for tree in row] for row in packed.rows]


def test_a_group_shares_its_prompt_unless_that_overflows_a_row():
    assert sizes(pack([group(10, [20] * 4)], row_tokens=90)) == [[90]]
    assert sizes(pack([group(10, [20] * 4)], row_tokens=70)) == [[70], [30]]


def test_a_reply_that_overflows_a_row_lengthens_the_rows_and_few_trees_shorten_them():
    assert pack([group(5000, [500] * 8)], row_tokens=4096).length == 10_240
    assert pack([group(100, [50] * 8)], row_tokens=4096).length < 1100


def test_every_reply_lies_once_and_whole_under_its_own_prompt():
    rng = np.random.default_rng(0)
    for _ in range(50):
        groups = [group(rng.integers(1, 300), rng.integers(2, 400, 5), name) for name in range(rng.integers(9))]
        packed = pack(groups, row_tokens=int(rng.integers(1, 3000)), rows_at_once=int(rng.integers(1, 5)))
        trees = [tree for row in packed.rows for tree in row]
        assert max(map(sum, sizes(packed))) <= packed.length and len(packed.rows) % packed.rows_at_once == 0
        replies = [reply for tree in trees for reply in {branch.tokens[0] for branch in tree.children}]
        assert sorted(replies) == list(np.ndindex(len(groups), 5))
        assert all(branch.tokens[0][0] == tree.tokens[0] for tree in trees for branch in tree.children)
        assert sum(len(tree.children) for tree in trees) == 10 * len(groups)


@pytest.mark.parametrize("spread", [np.geomspace, np.linspace])
def test_under_a_tenth_is_padding_with_uneven_replies_and_mixed_images(spread):
    rng, lengths = np.random.default_rng(0), spread(32, 2048, 99).astype(int)
    for _ in range(20):
        packed = pack([group(rng.integers(200, 1400), rng.choice(lengths, 8)) for _ in range(16)], row_tokens=4352)
        assert sum(map(sum, sizes(packed))) > 0.9 * packed.size
