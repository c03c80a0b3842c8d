"""Pre-training, which stands in for a base model: descriptions, short answers and text-only questions.

A description is a tree of phrases, each with several true continuations. Naming a thing's row and column wherever
the model must find it is what teaches positions; boxes alone do not, in the time that a CPU has.

    red= ┬ circle ┬ [ ┬ 30,58,52,80]
         ├ lower  │   ├ lower
         └ midleft│   └ midleft
                  └ other circle=blue
"""

from var_jax.data.prompts import THINK, Processor, brief, from_description
from var_jax.data.record import Query
from var_jax.data.scenes.suites import LEVELS, Sighting, pose
from var_jax.data.scenes.world import COLOURS, SHAPES, Scene
from var_jax.trajectory.tree import CONTEXT, LEARNT, Span, Targets, chain

DESCRIBE = "Describe the image."
ROWS = ("top", "upper", "lower", "bottom")
COLUMNS = ("left", "midleft", "midright", "right")
PHRASES = 5  # In a description.
EARLY_SHARE = 0.35  # Of the lessons, which only describe scenes thinned to `EARLY_THINGS`.
EARLY_THINGS = (1, 4)
BOX_RATE, ABSENT_RATE = 0.25, 0.15  # For each phrase.
DESCRIBE_RATE, BRIEF_RATE, TEXT_ONLY_RATE = 0.5, 0.3, 0.25  # For each later lesson.


def _describe(scene: Scene, processor: Processor) -> list[Span]:
    def say(text: str, targets: Targets, *children: Span) -> Span:
        return Span(processor.tokenizer.encode(text), targets, children)

    def phrase(seen: Sighting, hops: int) -> Span:
        thing = seen.thing
        if thing is None:
            return say(f" {seen.name}=", CONTEXT, say("none", LEARNT))
        place = [say(names[index], LEARNT) for names, index in zip((ROWS, COLUMNS), thing.cell, strict=True)]
        corners = [say(str(thing.box)[1:], LEARNT)] if scene.rng.random() < BOX_RATE else []
        after = [say("[", CONTEXT, *place, *corners)]
        others = [other for other in scene.having(seen.value) if other != thing]
        if hops and len(others) < 2 and (others or scene.rng.random() < ABSENT_RATE):
            after.append(phrase(Sighting(f"other {seen.value}", others[0] if others else None), hops - 1))
        return say(f" {seen.name}=", CONTEXT, say(seen.value, LEARNT, *after), *place)

    sightings = [Sighting(f"small {thing.shape}", thing) for thing in scene.things if thing.small]
    sightings = [seen for seen in sightings if [other.name for other in sightings].count(seen.name) == 1]
    for word in (*COLOURS, *SHAPES):
        things = scene.having(word)
        if len(things) == 1 or (not things and scene.rng.random() < ABSENT_RATE):
            sightings.append(Sighting(word, things[0] if things else None))
    return [phrase(seen, hops=1) for seen in scene.rng.sample(sightings, min(len(sightings), PHRASES))]


def lesson(level: str, index: int, lessons: int, processor: Processor) -> list[Span]:
    """The first lessons describe sparse scenes. Later ones add a question: explained, brief, or about a text."""
    _, scene, problem = pose(level, "pretrain", index)
    rng, early = scene.rng, index < EARLY_SHARE * lessons
    if early:
        scene.things = rng.sample(scene.things, rng.randint(*EARLY_THINGS))
    *image, describe = processor.prompt(Query(DESCRIBE, (scene.draw(),))).spans
    branches = [chain([describe], _describe(scene, processor))] if early or rng.random() < DESCRIBE_RATE else []
    if early:
        return [chain(image, branches)]

    def exchange(question: str, reply: str) -> Span:
        shared = len(processor.tokenizer.chat(DESCRIBE, images=1)) - len(describe.tokens)
        return Span(processor.tokenizer.chat(question, images=1)[shared:], children=[processor.said(reply)])

    told = "".join(f" {seen.name}={seen.value}{seen.thing.box if seen.thing else ''}" for seen in problem.sightings)
    steps, think_rate = "".join(f" it={seen.value}" for seen in problem.walks[-1]), LEVELS[level].think_rate
    if think_rate and rng.random() < think_rate:
        thought = "".join(f" {seen.name}={seen.value}" for seen in problem.sightings) + steps
        branches.append(
            exchange(problem.question + THINK, f"<think>{thought}</think><answer>{problem.answer}</answer>")
        )
    else:
        branches.append(exchange(problem.question, told + steps))
    if rng.random() < BRIEF_RATE:
        branches.append(exchange(brief(problem.question), problem.answer))
    trees = [chain(image, branches)]
    if rng.random() < TEXT_ONLY_RATE:
        text_only = processor.text_prompt(brief(from_description(told, problem.question)))
        trees.append(chain(text_only.spans, [processor.said(problem.answer)]))
    return trees
