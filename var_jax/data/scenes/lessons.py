"""Pre-training, which stands in for a base model: descriptions, short answers and text-only questions."""

from var_jax.data.prompts import Processor, brief
from var_jax.data.record import Query
from var_jax.data.scenes.suites import Problem, pose
from var_jax.data.scenes.world import CELLS, DIRECTIONS, SHAPES, Scene, Thing, neighbour
from var_jax.trajectory.tree import Span, chain

DESCRIBE = "Describe the image."
BOX_RATE = 0.4
TEXT_ONLY_RATE = 0.1


def describe(scene: Scene) -> str:
    """Each shape in random order, with its colour, sometimes its box, and what stands next to it."""
    rng = scene.rng

    def phrase(name: str, thing: Thing | None) -> str:
        return f" {name} is {thing.colour}{thing.box if rng.random() < BOX_RATE else ''}" if thing else f" {name} is absent"

    phrases = []
    for shape in rng.sample(SHAPES, len(SHAPES)):
        things = [thing for thing in scene.things.values() if thing.shape == shape]
        thing = min(things, key=lambda thing: (not thing.small, thing.cell), default=None)
        phrases.append(phrase(f"small {shape}" if thing and thing.small else shape, thing))
        if thing:
            ways = [way for way in DIRECTIONS if neighbour(thing.cell, way) in scene.things]
            way = rng.choice(ways or list(DIRECTIONS))
            if ways or rng.random() < 0.15:
                phrases.append(phrase(way, scene.things.get(neighbour(thing.cell, way))))
    return "".join(phrases)


def exchanges(scene: Scene, problem: Problem) -> list[tuple[str, str]]:
    """Questions about a scene, with their replies."""
    return [(DESCRIBE, describe(scene)), (brief(problem.question), problem.answer)]


def lesson(level: str, index: int, processor: Processor) -> list[Span]:
    """One image with all its exchanges as branches under it, and one question about a description."""
    _, scene, problem = pose(level, "pretrain", index)
    *shared, last = processor.prompt(Query("", (scene.draw(),))).spans
    start = len(processor.tokenizer.chat("", 1)) - len(last.tokens)
    branches = [
        Span(processor.tokenizer.chat(question, 1)[start:], children=[processor.said(reply)])
        for question, reply in exchanges(scene, problem)
    ]
    return [chain(shared, branches)]
