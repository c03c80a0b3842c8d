"""The three kinds of question, each with its gold boxes and a worked trace."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from var_jax.data.record import Query, Record
from var_jax.data.scenes.world import COLOURS, SHAPES, USUAL_COLOUR, Scene, Smallness, Thing

PRIOR = 0.2  # In pre-training scenes, how often a shape is given its usual colour.
RARE = 0.05  # And how often a false premise is let through.


@dataclasses.dataclass(frozen=True)
class Level:
    things: int
    small_things: int
    chains: tuple[tuple[int, bool], ...]  # To choose from: the number of hops, and whether there is a dead end.
    small: Smallness = Smallness(sizes=(14,), jitter=1)  # Pre-training shows only the largest size.
    think_rate: float = 0.0  # The share of pre-training's explanations that are in the format of text-only RL.


_EASY = Level(things=6, small_things=2, chains=((1, False), (1, True), (2, False), (2, False)))
LEVELS = {
    "easy": _EASY,
    "medium": dataclasses.replace(_EASY, small_things=4, small=Smallness(sizes=(10, 11, 12), jitter=6), think_rate=0.2),
    "full": Level(things=11, small_things=4, chains=((2, True), (3, True))),
}


class Sighting(NamedTuple):
    """One phrase of a perception, such as "other circle=red", and the thing that it is about."""

    name: str
    thing: Thing | None

    @property
    def value(self) -> str:
        return self.thing.besides(self.name.split()[-1]) if self.thing else "none"

    def __str__(self) -> str:
        return f" {self.name}={self.value}" + (f"<box>{self.thing.box}</box>" if self.thing else "")


class Problem(NamedTuple):
    question: str
    sightings: Sequence[Sighting]  # What the perception reports.
    walks: Sequence[Sequence[Sighting]]  # What the reasoning goes through: any dead ends, then the way to the answer.

    @property
    def answer(self) -> str:
        return self.walks[-1][-1].value

    @property
    def trace(self) -> str:
        steps = "<backtrack>01".join(
            "".join(f"<node>{depth:02d} it={seen.value}</node>" for depth, seen in enumerate(walk, start=2))
            for walk in self.walks
        )
        perception = f"<visual_perception>{''.join(map(str, self.sightings))}</visual_perception>"
        return f"{perception}<think>{steps}<done></think><answer>{self.answer}</answer>"


def _small_one(scene: Scene, level: Level, shape: str, colours: Sequence[str]) -> Problem:
    """Asks for the small `shape`, which is absent if it may have no colour. A large one is always there."""
    seen = Sighting(f"small {shape}", scene.add([shape], colours, small=True) if colours else None)
    scene.clutter(level.small_things, avoid=[shape], small=True)
    scene.add([shape])
    scene.clutter(level.things)
    return Problem(f"What colour is the {seen.name}?", [seen], [[seen]])


def small_targets(scene: Scene, level: Level) -> Problem:
    """One small thing among clutter."""
    return _small_one(scene, level, scene.rng.choice(SHAPES), list(COLOURS))


def false_premises(scene: Scene, level: Level) -> Problem:
    """The thing asked about is absent, or lacks its shape's usual colour. Pre-training hardly shows either."""
    if scene.prior and scene.rng.random() > RARE:
        return small_targets(scene, level)
    shape, absent = scene.rng.choice(SHAPES), scene.rng.random() < 0.5
    return _small_one(scene, level, shape, [] if absent else [c for c in COLOURS if c != USUAL_COLOUR[shape]])


def long_chains(scene: Scene, level: Level) -> Problem:
    """From a colour, hop to the other thing of that shape, then of that colour, and so on.

    A second thing of the first colour may start a dead end, whose last hop finds nothing.
    """
    rng, (hops, misleads) = scene.rng, scene.rng.choice(level.chains)
    unused = [rng.sample(list(COLOURS), len(COLOURS)), rng.sample(SHAPES, len(SHAPES))]
    start = unused[0].pop()

    def walk(length: int) -> list[str]:
        """Places things along words that alternate between colour and shape: each thing joins two of them."""
        words = [start, *(unused[index % 2].pop() for index in range(1, length + 1))]
        for pair in itertools.pairwise(words):
            scene.add([word for word in pair if word in SHAPES], [word for word in pair if word in COLOURS])
        return words

    chain = walk(hops + 1)
    dead_end = walk(hops) if misleads else []
    scene.clutter(level.things, avoid=chain[:-1] + dead_end)

    walks = []
    for name, thing in zip((start, f"other {start}"), scene.having(start), strict=False):
        walks.append([Sighting(name, thing)])
        for _ in range(hops):
            word, last = walks[-1][-1].value, walks[-1][-1].thing
            walks[-1].append(Sighting(f"other {word}", next((t for t in scene.having(word) if t != last), None)))
    kinds = [("shape", "colour")[hop % 2] for hop in range(hops + 1)]
    question = f"Start at {start}. Go to the same {', then '.join(kinds[:-1])}. What {kinds[-1]} is it?"
    return Problem(question, list(itertools.chain(*walks)), sorted(walks, key=lambda walk: bool(walk[-1].thing)))


SUITES: dict[str, Callable[[Scene, Level], Problem]] = {
    suite.__name__: suite for suite in (small_targets, false_premises, long_chains)
}


def pose(level: str, split: str, index: int) -> tuple[str, Scene, Problem]:
    """Each split draws from seeds of its own. The suites take turns, but only chains have several boxes."""
    suite = "long_chains" if split == "multi_box" else list(SUITES)[index % len(SUITES)]
    small, rng = LEVELS[level].small, random.Random(f"{level}/{split}/{index}")
    scene = Scene(rng, PRIOR, small._replace(sizes=small.sizes[-1:])) if split == "pretrain" else Scene(rng, 0.0, small)
    return suite, scene, SUITES[suite](scene, LEVELS[level])


def scene_record(level: str, split: str, index: int) -> Record:
    suite, scene, problem = pose(level, split, index)
    query = Query(problem.question, (scene.draw(),), name=f"scenes/{level}/{split}/{index}")
    boxes = tuple(seen.thing.box for seen in problem.sightings if seen.thing)
    return Record(query, problem.answer, boxes, problem.trace, {"suite": suite})
