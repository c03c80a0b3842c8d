"""Pre-training, which stands in for a base model: descriptions, short answers and text-only questions.

A description is a tree of phrases, each with several true continuations. Naming a thing's row and column right
where the model has just found it is what teaches positions; boxes alone do not, in the time that a CPU has.

    red: ┬ circle ┬ [30,58,52,80]
         ├ lower  └ other circle: blue
         └ midleft
"""

from var_jax.data.prompts import Processor, brief, from_description
from var_jax.data.record import Query
from var_jax.data.scenes.suites import Sighting, pose
from var_jax.data.scenes.world import COLOURS, SHAPES, Scene
from var_jax.trajectory.tree import CONTEXT, LEARNT, Span, Targets, chain

DESCRIBE = "Describe the image."
ROWS = ("top", "upper", "lower", "bottom")
COLUMNS = ("left", "midleft", "midright", "right")
PHRASES = 6
BOX_RATE = 0.2
DESCRIBE_RATE, BRIEF_RATE, TEXT_ONLY_RATE = 1.0, 0.3, 0.15
_ASIDE = Targets(weight=0.5)


def _describe(scene: Scene, processor: Processor) -> list[Span]:
    def say(text: str, targets: Targets, *children: Span) -> Span:
        return Span(processor.tokenizer.encode(text), targets, children)

    def phrase(seen: Sighting, hops: int) -> Span:
        thing, after = seen.thing, []
        if thing is None:
            return say(f" {seen.name}:", CONTEXT, say(" none", LEARNT))
        if scene.rng.random() < BOX_RATE:
            after.append(say(str(thing.box), LEARNT))
        others = [other for other in scene.having(seen.value) if other != thing]
        if hops and len(others) < 2 and scene.rng.random() < (0.8 if others else 0.15):
            after.append(phrase(Sighting(f"other {seen.value}", others[0] if others else None), hops - 1))
        place = (say(f" {names[index]}", _ASIDE) for names, index in zip((ROWS, COLUMNS), thing.cell, strict=True))
        return say(f" {seen.name}:", CONTEXT, say(f" {seen.value}", LEARNT, *after), *place)

    found = {word: scene.having(word) for word in (*COLOURS, *SHAPES)}
    sightings = [Sighting(word, things[0] if things else None) for word, things in found.items() if len(things) < 2]
    sightings = scene.rng.sample(sightings, min(len(sightings), PHRASES))
    sightings += [Sighting(f"small {thing.shape}", thing) for thing in scene.things if thing.small and len(scene.having(thing.shape)) > 1][:1]
    return [phrase(seen, hops=1) for seen in sightings]


def lesson(level: str, index: int, processor: Processor) -> list[Span]:
    """One image under a description and a question. The reply explains itself, or is brief, or is about a text."""
    _, scene, problem = pose(level, "pretrain", index)
    *image, describe = processor.prompt(Query(DESCRIBE, (scene.draw(),))).spans
    shared = len(processor.tokenizer.chat(DESCRIBE, images=1)) - len(describe.tokens)
    told = "".join(f" {seen.name}: {seen.value}{seen.thing.box if seen.thing else ''}" for seen in problem.sightings)

    def exchange(question: str, reply: str) -> Span:
        return Span(processor.tokenizer.chat(question, images=1)[shared:], children=[processor.said(reply)])

    branches = [exchange(problem.question, f"{told} it is {problem.answer}")]
    if scene.rng.random() < DESCRIBE_RATE:
        branches.append(chain([describe], _describe(scene, processor)))
    if scene.rng.random() < BRIEF_RATE:
        branches.append(exchange(brief(problem.question), problem.answer))
    trees = [chain(image, branches)]
    if scene.rng.random() < TEXT_ONLY_RATE:
        text_only = processor.prompt(Query(brief(from_description(told, problem.question))))
        trees.append(chain(text_only.spans, [processor.said(problem.answer)]))
    return trees
