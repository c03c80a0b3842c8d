"""`var-jax NAME` runs `experiments/NAME.py`. This module holds what those apps share."""

import importlib
import re
import signal
import sys
from collections.abc import Callable

from absl import app, flags, logging

from var_jax.errors import Stopped, UserError, require

MODEL_HELP = "A hub id, a Hugging Face folder, a workdir, or one's stage or checkpoint: W:cold_start, W:best, W:1200."
_SAVING = re.compile("/(orbax|asyncio)/")
COMMANDS = {
    "demo": "Run the whole method on the built-in scenes.",
    "prepare": "Check data and write it as a data set, or follow a data recipe.",
    "train": "Run a config's stages: cold start, GRPO, evaluation.",
    "sweep": "Run a config's variants, grids and seeds, and write their table.",
    "evaluate": "Write a model's predictions and scores on benchmarks.",
    "score": "Print a benchmark's metrics for saved predictions.",
    "serve": "Put a model and its search behind an OpenAI-compatible endpoint.",
    "ask": "Answer one question, with boxes and the search tree.",
    "report": "Write a workdir's scores, curves and searches as one HTML page.",
    "plan": "Work out whether a config fits a device.",
    "export": "Write a model as a folder that transformers loads.",
    "speed": "Time training and decoding, beside their floors.",
    "theory": "Put the paper's two lemmas to the test.",
}


def dispatch() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    listing = "\n".join(f"  {command:10}{summary}" for command, summary in COMMANDS.items())
    usage = f"usage: var-jax COMMAND [flags]\n\n{listing}\n\nvar-jax COMMAND --help lists a command's flags."
    if name in ("-h", "--help"):
        print(usage)
    elif name in COMMANDS:
        sys.argv[:2] = ["var-jax"]  # absl names the process by this, and a space would hide it from Slurm's signals.
        run(importlib.import_module(f"var_jax.experiments.{name}").main)
    else:
        sys.exit(f"error: there is no command '{name}'\n\n{usage}")


def _help(flag: flags.Flag) -> str:
    default = f" (default: {flag.default})" if flag.default else ""
    return flags.text_wrap(f"--{flag.name}: {flag.help}{default}", indent="    ", firstline_indent="  ")


def run(main: Callable[[list[str]], None]) -> None:
    """Runs an absl app on its `--config.*` overrides. A user's mistake ends it with one message and no traceback."""
    from var_jax import runtime  # It imports JAX, which `var-jax --help` does without.

    runtime.configure()
    # Orbax and its tasks log the tracebacks of a failed save, which then ends the command with one message anyway.
    logging.get_absl_handler().addFilter(lambda record: not (record.exc_info and _SAVING.search(record.pathname)))

    def parse(argv: list[str]) -> list[str]:
        if {"-h", "--help"} & set(argv):
            module = sys.modules[main.__module__]
            print(module.__doc__, *map(_help, flags.FLAGS.get_key_flags_for_module(module)), sep="\n")
            sys.exit()
        rest = flags.FLAGS([argv[0], f"--verbosity={logging.WARNING}", *argv[1:]], known_only=True)[1:]
        overrides = "config" in flags.FLAGS and rest and rest[0].startswith(("--config.", "--noconfig."))
        runtime.warn_of_an_idle_card()
        require(overrides or not rest, f"unknown arguments {rest}; see --help, and quote values that hold spaces")
        return rest

    try:
        app.run(main, flags_parser=parse)
    except BrokenPipeError:  # As after `| head`.
        sys.stdout = None
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, flags.Error, OSError) as error:
        sys.exit(f"error: {error}")
    except Stopped as place:
        print(f"Stopped {place}. Run the same command to go on.", file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # Told apart without their classes, which are slow to import.
        cause = str(error).partition("\n")[0]
        if cause.startswith("RESOURCE_EXHAUSTED"):
            sys.exit(f"error: {cause}\n`var-jax plan`, with the same config, says what to change.")
        if type(error).__module__.startswith("gcsfs"):
            sys.exit(f"error: {cause}\nCheck the bucket's name, and `gcloud auth application-default login`.")
        raise
