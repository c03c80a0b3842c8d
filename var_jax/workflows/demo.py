"""A run, and an account of it for a newcomer."""

import shlex

from var_jax import storage
from var_jax.data.images import open_image
from var_jax.data.prompts import Processor
from var_jax.data.record import each
from var_jax.errors import require
from var_jax.reporting.terminal import outline, printable, recovery, results_table
from var_jax.storage import Path
from var_jax.workflows import models
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sources import open_source
from var_jax.workflows.train import train
from var_jax.workflows.workdir import REPORT, read_predictions


def demo(settings: RunSettings, workdir: Path) -> str:
    """The scores, one search that backtracked to a right answer, and a question to try."""
    require(settings.evaluation.data, "the demo needs --config.evaluation.data")
    results = train(settings, workdir)
    parts = (
        results_table(results),
        _a_recovery(workdir, list(results)),
        _a_question(settings, workdir, list(results)[-1]),
    )
    return "\n\n".join([*parts, printable(f"The curves, and every search beside its image, are in {workdir / REPORT}")])


def _a_recovery(workdir: Path, rows: list[str]) -> str:
    for row in reversed(rows):
        if line := recovery(read_predictions(workdir, row)):
            title = f"A search by '{row}' that backtracked to the right answer (x: abandoned)"
            return f"{title}\n{printable(line['question'])}\n{outline(line['tree'])}"
    return "No search backtracked to a right answer."


def _a_question(settings: RunSettings, workdir: Path, row: str) -> str:
    """A command that asks about `scene.png`. Retries are random, so the item is one that needed none."""
    line = max(read_predictions(workdir, row), key=lambda line: (bool(line["correct"]), not line["backtracked"]))
    with models.opened(str(workdir)) as (_, model, _):
        processor = Processor(model.tokenizer, model.config.vision, settings.limits)
    records = open_source(settings.evaluation.data, processor.ruler, workdir).records
    query = next(record.query for record in each(records) if record.query.name == line["name"])
    command = ["var-jax", "ask", f"--model={workdir}", "--question", query.question]
    for image in query.images[:1]:
        with storage.atomically(workdir / "scene.png") as draft:
            open_image(image).save(draft, "PNG")
        command.append(f"--image={workdir / 'scene.png'}")
    return f"Ask the trained model yourself:\n  {printable(shlex.join(command))}"
