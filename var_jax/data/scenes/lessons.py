"""Pre-training, which stands in for a base model: descriptions, short answers and text-only questions."""

import collections

from var_jax.data.prompts import Processor, brief
from var_jax.data.record import Query
from var_jax.data.scenes.suites import Problem, pose
from var_jax.data.scenes.world import DIRECTIONS, Scene, neighbour
from var_jax.trajectory.tree import Span, chain

DESCRIBE = "Describe the image."
QUESTIONS_PER_SCENE = 4


def exchanges(scene: Scene, problem: Problem) -> list[tuple[str, str]]:
    """Questions about a scene, with their replies."""
    things = sorted(scene.things.values(), key=lambda thing: thing.cell)
    counts = collections.Counter(thing.shape for thing in things)
    facts = []
    for thing in (thing for thing in things if counts[thing.shape] == 1):
        facts.append((brief(f"What colour is the {thing.shape}?"), thing.colour))
        facts.append((f"Where is the {thing.shape}?", f" {thing.name}{thing.box}"))
        for way in DIRECTIONS:
            if other := scene.things.get(neighbour(thing.cell, way)):
                facts.append((brief(f"From a {thing.shape} go {way}. What colour is there?"), other.colour))
    description = "".join(f" {thing.name}{thing.box}" for thing in things)
    chosen = scene.rng.sample(facts, min(len(facts), QUESTIONS_PER_SCENE))
    return [(DESCRIBE, description), (brief(problem.question), problem.answer), *chosen]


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
