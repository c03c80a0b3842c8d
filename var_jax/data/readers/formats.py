"""The formats of a row, each known by the column that holds its question."""

from collections.abc import Callable, Iterator
from typing import Any

from var_jax.data.conventions import PIXELS, Convention
from var_jax.data.readers.draft import Draft, Fault, because
from var_jax.data.readers.fields import Fields, as_text
from var_jax.data.readers.markup import IMAGE, read_response, split_options
from var_jax.data.record import Query, Record
from var_jax.data.traces import from_reasoning
from var_jax.errors import require

MAX_TURNS = 200  # Each question quotes those before it.
_USER, _ASSISTANT = ("user", "human"), ("assistant", "gpt")
_EASYR1_BOXES = ("boxes", "bboxes", "bbox")


def _require_images(fields: Fields) -> None:
    """Without this, a file whose column is called `photo` would train blind."""
    with because("missing image"):
        columns = f"no `images` among the columns {fields.columns}"
        require(fields.has("images", "image"), f"{columns}; write [] for a text-only record")


def _require_placed(text: str, images: int) -> None:
    with because("missing image"):
        require(text.count(IMAGE) in (0, images), f"it has {images} images for {text.count(IMAGE)} {IMAGE} tags")


def _own(fields: Fields, name: str) -> Iterator[Draft]:
    _require_images(fields)
    options = tuple(as_text(option, "options") for option in fields.listed("options") or ())
    query = Query(as_text(fields.take("question"), "question"), fields.images(), options, name)
    answer, boxes, trace = fields.answer("answer"), fields.boxes("boxes"), fields.take("trace")
    wrong = tuple(as_text(each, "wrong_traces") for each in fields.listed("wrong_traces") or ())
    trace = as_text(trace, "trace") if trace else None
    yield Draft("var-jax", Record(query, answer, boxes, trace, fields.extras(), wrong), PIXELS)


def _ssui(fields: Fields, name: str) -> Iterator[Draft]:
    """With no answer of its own, a record's reasoning is what the judge compares with."""
    _require_images(fields)
    query = Query(as_text(fields.take("query"), "query"), fields.images(), name=name)
    reasoning = fields.take("reasoning")
    if reasoning and not fields.has("answer", "response"):
        answer, trace = as_text(reasoning, "reasoning"), None
    else:
        answer = fields.answer("answer", "response")
        trace = from_reasoning(as_text(reasoning, "reasoning"), answer) if reasoning else None
    yield Draft("SSUI", Record(query, answer, fields.boxes("boxes"), trace, fields.extras()), PIXELS)


def _easyr1(fields: Fields, name: str) -> Iterator[Draft]:
    """TreeVGR's RL set is of this form, and alone says what its boxes are in."""
    problem, images = as_text(fields.take("problem"), "problem"), fields.images()
    _require_placed(problem, len(images))
    question, options, answer = split_options(problem.replace(IMAGE, "").strip(), fields.answer("answer"))
    kind, convention = ("TreeVGR RL", PIXELS) if fields.has("target_instances") else ("EasyR1", Convention())
    boxes = fields.boxes("target_instances", *_EASYR1_BOXES) or None  # There an empty list does not mean "absent".
    yield Draft(kind, Record(Query(question, images, options, name), answer, boxes, None, fields.extras()), convention)


def _turn(turn: Any) -> tuple[str, str, list[Any]]:
    """Who speaks, the text with a tag for each image, and the images that the turn itself names."""
    require(isinstance(turn, dict), "a turn must be an object with `from` and `value`, or `role` and `content`")
    fields = Fields(turn)
    role, content = as_text(fields.take("from", "role"), "from").lower(), fields.take("value", "content")
    require(role in (*_USER, *_ASSISTANT, "system"), f"a turn is by '{role}', not by the user or the assistant")
    if not isinstance(content, list):
        with because("no answer" if role in _ASSISTANT else "unreadable"):
            return role, as_text(content, f"{role}'s text") if content or role != "system" else "", []
    known = all(isinstance(part, dict) and part.get("type") in ("text", "image") for part in content)
    require(known, "the parts of a turn must be of type `text` or `image`")
    text = "".join(IMAGE if part["type"] == "image" else as_text(part.get("text"), "text") for part in content)
    return role, text, [part["image"] for part in content if part.get("image")]


def _conversation(fields: Fields, name: str) -> Iterator[Draft]:
    """A record for each of the assistant's turns. Its question quotes the earlier ones, and has their images."""
    turns = [_turn(turn) for turn in fields.listed("conversations", "messages") or ()]
    require(
        not fields.take("videos", "video") and not fields.take("audios"), "only images are read, not video or audio"
    )
    images = fields.images() or Fields({"images": [image for *_, inner in turns for image in inner]}).images()
    system = "\n".join(text for role, text, _ in turns if role == "system")  # It asks for another format than ours.
    extras = fields.extras() | ({"system": system} if system else {})
    turns = [turn for turn in turns if turn[0] != "system"]
    with because("too long"):
        require(len(turns) <= MAX_TURNS, f"{len(turns)} turns exceed the limit of {MAX_TURNS}")
    in_turn = all(role in (_USER, _ASSISTANT)[index % 2] for index, (role, *_) in enumerate(turns))
    require(in_turn, "the user and the assistant must take turns, the user first")
    if not turns or len(turns) % 2:
        raise Fault("no answer", "the conversation ends with no answer from the assistant")

    asked, replies = ([text for _, text, _ in turns[side::2]] for side in (0, 1))
    _require_placed("".join(asked), len(images))
    history, shown = "", 0 if IMAGE in "".join(asked) else len(images)
    for number, (text, reply) in enumerate(zip(asked, replies, strict=True), start=1):
        response, shown, text = read_response(reply), shown + text.count(IMAGE), text.replace(IMAGE, "").strip()
        question, options, answer = split_options(text, response.answer)
        place = f"{name}, turn {number}" if len(asked) > 1 else name
        query = Query(f"{history}User: {question}" if history else question, images[:shown], options, place)
        kind = {"VGR": "VGR", "TreeVGR": "TreeVGR SFT"}.get(response.markup, "conversation")
        yield Draft(kind, Record(query, answer, response.boxes, response.trace, extras), response.convention)
        history += f"User: {text}\nAssistant: {response.answer}\n"


FORMATS: dict[str, Callable[[Fields, str], Iterator[Draft]]] = {
    "question": _own,
    "conversations": _conversation,
    "messages": _conversation,
    "problem": _easyr1,
    "query": _ssui,
}
COLUMNS = (*FORMATS, "images", "image", "answer", "boxes", "reasoning")


def drafts(row: Any, name: str) -> Iterator[Draft]:
    require(isinstance(row, dict), "not a JSON object; write one whole object a line")
    fields = Fields(row)
    read = next((read for column, read in FORMATS.items() if fields.has(column)), None)
    require(read, f"its columns {fields.columns} fit no known format: one of {list(FORMATS)} must hold the question")
    assert read
    return read(fields, name)
