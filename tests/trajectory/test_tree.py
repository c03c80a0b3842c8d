import numpy as np
import pytest

from var_jax.trajectory.tree import Span, chain, lay_out


def test_the_documented_example():
    tree = lay_out([Span([10, 11], children=[Span([12, 13]), Span([14])])], length=7)
    assert tree.parent.tolist() == [-1, 0, 1, 2, 1, -1, -1]
    assert tree.end.tolist() == [5, 5, 4, 4, 5, 6, 7]
    assert tree.positions[:5, 0].tolist() == [0, 1, 2, 3, 2]


def test_positions_around_two_non_square_images_by_hand():
    def image(rows, columns):
        return Span([9] * (rows * columns), image=np.zeros((rows, columns, 28, 28, 3), np.uint8))

    tree = lay_out([chain([Span([1, 1]), image(2, 3), Span([1]), image(3, 1), Span([1, 1])])])
    assert tree.positions.T.tolist() == [
        [0, 1, 2, 2, 2, 2, 2, 2, 5, 6, 6, 6, 9, 10],
        [0, 1, 2, 2, 2, 3, 3, 3, 5, 6, 7, 8, 9, 10],
        [0, 1, 2, 3, 4, 2, 3, 4, 5, 6, 6, 6, 9, 10],
    ]


def random_span(rng, depth):
    children = [random_span(rng, depth - 1) for _ in range(rng.integers(4) if depth else 0)]
    return Span(rng.integers(100, size=rng.integers(1, 4)).tolist(), children=children)


@pytest.mark.parametrize("seed", range(20))
def test_a_token_sees_exactly_its_ancestors(seed):
    rng = np.random.default_rng(seed)
    roots = [random_span(rng, 3) for _ in range(3)]
    tree = lay_out(roots, sum(map(len, roots)) + 2)
    for i in range(len(tree.tokens)):
        line = [i]
        while tree.parent[line[-1]] >= 0:
            line.append(tree.parent[line[-1]])
        assert [j for j in range(len(tree.tokens)) if j <= i < tree.end[j]] == line[::-1]
        assert tree.positions[i].tolist() == [len(line) - 1] * 3
