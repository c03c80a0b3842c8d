import itertools

import jax.numpy as jnp
import pytest

from var_jax.trajectory import grammar
from var_jax.trajectory.kinds import KINDS, Kind

THINKING = [Kind.PERCEPTION, Kind.TEXT, Kind.PERCEPTION_END, Kind.THINK]


def after(kinds, depth=1, images=1):
    """The kinds that may follow."""
    phase = grammar.START
    for kind in kinds:
        phase = grammar.advance(phase, kind)
    yes = jnp.array(True)
    allowed = grammar.allowed_kinds(phase, jnp.array(kinds[-1]), jnp.array(depth), jnp.array(images), yes, yes)
    return [kind for kind in range(KINDS) if int(allowed) >> kind & 1]


def numbers(kinds, **context):
    return [10 * tens + units for tens in after(kinds, **context) for units in after([*kinds, tens], **context)]


@pytest.mark.parametrize("depth", [1, 9, 10, 11, 23])
def test_a_backtrack_names_any_proper_ancestor_and_a_node_its_own_depth(depth):
    assert numbers([*THINKING, Kind.BACKTRACK], depth=depth) == list(range(depth))
    assert numbers([*THINKING, Kind.NODE], depth=depth) == [depth + 1]


def test_a_box_names_its_image_only_among_several():
    assert Kind.BOX not in after([Kind.PERCEPTION], depth=0, images=0)
    assert after([Kind.PERCEPTION, Kind.BOX], depth=0, images=1) == [Kind.LEFT_BRACKET]
    assert numbers([Kind.PERCEPTION, Kind.BOX], depth=0, images=12) == list(range(12))


def test_coordinates_have_a_cap_and_blank_text_cannot_close():
    assert after([Kind.PERCEPTION, Kind.BOX, Kind.LEFT_BRACKET, *[7] * grammar.COORDINATE_DIGITS]) == [Kind.COMMA]
    assert Kind.PERCEPTION_END not in after([Kind.PERCEPTION, Kind.BLANK, Kind.BLANK])


def test_every_phase_can_go_on_with_just_its_reserve():
    no = jnp.array(False)
    for phase, images in itertools.product(range(len(grammar.RESERVE)), (1, 3)):
        if phase not in (grammar.END, grammar.RETREAT):
            legal = grammar.allowed_kinds(jnp.array(phase), jnp.array(0), jnp.array(1), jnp.array(images), no, no)
            assert legal & grammar.affordable_kinds(jnp.array(phase), max(grammar.RESERVE[phase], 1))
