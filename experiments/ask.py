"""Answers one question, with boxes in the image's own pixels and the tree that the search made.

var-jax ask --model=runs/demo --image=runs/demo/scene.png --question="What colour is the small ring?"
"""

import json
import sys
from pathlib import Path
from typing import Any

from absl import flags
from var_jax.experiments import cli

from var_jax.data.images import checked_size
from var_jax.errors import require
from var_jax.reporting.terminal import outline, printable
from var_jax.workflows.assistant import load

MODEL = flags.DEFINE_string("model", None, cli.MODEL_HELP, required=True)
IMAGES = flags.DEFINE_multi_string("image", [], "An image file.")
QUESTION = flags.DEFINE_string("question", None, "What to ask.", required=True)
PLAIN = flags.DEFINE_bool("plain", False, "Decode greedily, with no grammar and no search.")
MAX_TOKENS = flags.DEFINE_integer("max_tokens", None, "The budget of the whole tree. By default, the model's.")
SAVE = flags.DEFINE_string("save", "", "Write the image with the reply's boxes to this file, such as boxes.png.")
JSON = flags.DEFINE_bool("json", False, "Print answer, boxes, text, tree, prompt_ids, token_ids and logprobs as JSON.")


def _check_destination(file: Path) -> None:
    require(IMAGES.value, "--save needs an --image to draw on")
    require(file.suffix.lower() in (".png", ".jpg", ".jpeg", ".webp"), "--save must end in .png, .jpg or .webp")
    require(file.parent.is_dir(), f"--save: there is no folder {file.parent}")
    is_input = file.exists() and any(
        Path(image).expanduser().exists() and file.samefile(Path(image).expanduser()) for image in IMAGES.value
    )
    require(not is_input, "--save would overwrite --image; give another file")


def main(_: list[str]) -> None:
    for image in IMAGES.value:
        checked_size(image)  # Before the weights, which can take minutes.
    if SAVE.value:
        _check_destination(Path(SAVE.value).expanduser())
    assistant = load(MODEL.value)
    if not PLAIN.value and not assistant.policy.tokenizer.has_tags:
        print("This model has not been cold-started, so it answers in plain mode.", file=sys.stderr)
    changes: dict[str, Any] = {"plain": True} if PLAIN.value else {}
    if MAX_TOKENS.value is not None:
        changes["max_tokens"] = MAX_TOKENS.value
    answer = assistant.ask(QUESTION.value, IMAGES.value, **changes)
    if SAVE.value:
        answer.with_boxes().save(Path(SAVE.value).expanduser())
    reply = answer.to_json()
    if JSON.value:
        print(json.dumps(reply))
    else:
        print(f"{outline(reply['tree'])}\n\nanswer: {printable(reply['answer'])}\nboxes: {reply['boxes']}")


if __name__ == "__main__":
    cli.run(main)
