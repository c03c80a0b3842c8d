"""Serves a model, with its search, behind an OpenAI-compatible endpoint.

var-jax serve --model=runs/demo --port=8000
"""

import dataclasses
from typing import Any

from absl import flags
from var_jax.experiments import cli

from var_jax.workflows.assistant import Assistant, load
from var_jax.workflows.serving.app import KEY_VARIABLE, ServeSettings, serve
from var_jax.workflows.settings import read_settings

MODEL = flags.DEFINE_string("model", None, cli.MODEL_HELP, required=True)
NAME = flags.DEFINE_string("name", "var", "What the model is called in replies. A request may name any.")
HOST = flags.DEFINE_string("host", ServeSettings.host, f"The address to listen on. {KEY_VARIABLE} sets an API key.")
PORT = flags.DEFINE_integer("port", ServeSettings.port, "0 takes a free one.")
ROWS = flags.DEFINE_integer("rows", ServeSettings.rows, "Requests that are searched at once.")
MAX_QUEUE = flags.DEFINE_integer("max_queue", ServeSettings.max_queue, "Requests beyond so many get HTTP 429.")
MAX_REQUEST_MB = flags.DEFINE_integer("max_request_mb", ServeSettings.max_request_mb, "Larger ones get HTTP 413.")
PLAIN = flags.DEFINE_bool("plain", False, "Decode with no grammar and no search.")
MAX_TOKENS = flags.DEFINE_integer("max_tokens", None, "The budget of a reply's whole tree. By default, the model's.")


def main(_: list[str]) -> None:
    def loaded() -> Assistant:
        assistant = load(MODEL.value)
        changes: dict[str, Any] = {flag.name: flag.value for flag in (PLAIN, MAX_TOKENS) if flag.value}
        return dataclasses.replace(assistant, settings=read_settings(assistant.settings, changes, "serve"))

    serve(loaded, NAME.value, ServeSettings(HOST.value, PORT.value, ROWS.value, MAX_QUEUE.value, MAX_REQUEST_MB.value))


if __name__ == "__main__":
    cli.run(main)
