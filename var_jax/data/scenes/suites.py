"""The three kinds of question, each with its gold boxes and a worked trace."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from var_jax.data.record import Query, Record
from var_jax.data.scenes.world import CELLS, COLOURS, DIRECTIONS, SHAPES, SMALL, USUAL_COLOUR, Scene, Thing, neighbour

PRIOR = 0.3  # In pre-training scenes, how often a shape is given its usual colour.


@dataclasses.dataclass(frozen=True)
class Level:
    things: int
    small_things: int
    hops: tuple[int, ...]
    dead_end_rate: float


LEVELS = {"easy": Level(4, 1, (1,), 0.25), "full": Level(10, 3, (2, 3), 1.0)}


class Problem(NamedTuple):
    question: str
    answer: str
    evidence: Sequence[Thing]
    perception: str
    steps: Sequence[str]


def _besides(*shapes: str) -> list[str]:
    return [shape for shape in SHAPES if shape not in shapes]


def _seen(name: str, thing: Thing | None) -> str:
    return f" {name} is {thing.colour}<box>{thing.box}</box>" if thing else f" {name} is absent"


def _nodes(*texts: str) -> list[str]:
    return [f"<node>{depth:02d} {text}</node>" for depth, text in enumerate(texts, start=2)]


def small_targets(scene: Scene, level: Level) -> Problem:
    """One small thing among clutter that includes a large one of its shape."""
    target = scene.add(SHAPES, size=SMALL)
    scene.add([target.shape])
    scene.clutter(level.small_things + 1, _besides(target.shape), SMALL)
    scene.clutter(level.things, SHAPES)
    question = f"What colour is the small {target.shape}?"
    return Problem(question, target.colour, [target], _seen(f"small {target.shape}", target), _nodes(f"it is {target.colour}"))


def false_premises(scene: Scene, level: Level) -> Problem:
    """The shape asked about is absent, or lacks its usual colour. Under the prior it is mostly there, as usual."""
    shape = scene.rng.choice(SHAPES)
    question = f"What colour is the {shape}?"
    absent = scene.rng.random() < (0.1 if scene.prior else 0.5)
    unusual = [] if scene.prior else [colour for colour in COLOURS if colour != USUAL_COLOUR[shape]]
    target = None if absent else scene.add([shape], colours=unusual)
    scene.clutter(level.things, _besides(shape))
    if target is None:
        return Problem(question, "none", [], _seen(shape, None), _nodes("it is absent"))
    return Problem(question, target.colour, [target], _seen(shape, target), _nodes(f"it is {target.colour}"))


def _walk(scene: Scene, shape: str, route: Sequence[str], *, dead_end: bool) -> list[Thing]:
    """Places things along `route` from a new `shape`, if there is room. A dead end leaves the last cell empty."""
    for start in scene.rng.sample(CELLS, len(CELLS)):
        cells = list(itertools.accumulate(route, neighbour, initial=start))
        if len(set(cells) & set(scene.free)) == len(cells):
            if dead_end:
                scene.kept_empty.add(cells.pop())
            return [scene.add([shape], start), *(scene.add(_besides(shape), cell) for cell in cells[1:])]
    return []


def long_chains(scene: Scene, level: Level) -> Problem:
    """Hops between adjacent cells. Another start of the same shape may lead nowhere."""
    shape, hops = scene.rng.choice(SHAPES), scene.rng.choice(level.hops)
    chain: list[Thing] = []
    while not chain:
        route = scene.rng.choices(list(DIRECTIONS), k=hops)
        chain = _walk(scene, shape, route, dead_end=False)
    decoy = _walk(scene, shape, route, dead_end=True) if scene.rng.random() < level.dead_end_rate else []
    scene.clutter(level.things, _besides(shape))

    def sights(walk: list[Thing]) -> str:
        return "".join(map(_seen, [shape, *route], [*walk, None]))

    def steps(walk: list[Thing]) -> list[str]:
        onward = [*(thing.colour for thing in walk[1:]), "absent"]
        return _nodes(f"from {walk[0].colour}", *(f"{way} is {name}" for way, name in zip(route, onward, strict=False)))

    walks = sorted(filter(None, [chain, decoy]), key=lambda walk: walk[0].cell)
    detour = [*steps(decoy), "<backtrack>01"] if decoy else []
    question = f"From a {shape} go {' then '.join(route)}. What colour is there?"
    return Problem(question, chain[-1].colour, [*chain, *decoy], "".join(map(sights, walks)), detour + steps(chain))


SUITES: dict[str, Callable[[Scene, Level], Problem]] = {
    suite.__name__: suite for suite in (small_targets, false_premises, long_chains)
}


def pose(level: str, split: str, index: int) -> tuple[str, Scene, Problem]:
    """The suites take turns. Each split draws from seeds of its own."""
    suite = list(SUITES)[index % len(SUITES)]
    scene = Scene(random.Random(f"{level}/{split}/{index}"), PRIOR if split == "pretrain" else 0.0)
    return suite, scene, SUITES[suite](scene, LEVELS[level])


def scene_record(level: str, split: str, index: int) -> Record:
    suite, scene, problem = pose(level, split, index)
    trace = (
        f"<visual_perception>{problem.perception}</visual_perception>"
        f"<think>{''.join(problem.steps)}<done></think><answer>{problem.answer}</answer>"
    )
    query = Query(problem.question, (scene.draw(),), name=f"scenes/{level}/{split}/{index}")
    return Record(query, problem.answer, tuple(thing.box for thing in problem.evidence), trace, {"suite": suite})
