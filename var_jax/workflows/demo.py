"""A run, and an account of it for a newcomer."""

import shlex
from pathlib import Path

from var_jax.data.images import open_image
from var_jax.data.record import each
from var_jax.errors import require
from var_jax.reporting.terminal import outline, printable, recovery, results_table
from var_jax.workflows import workdir as files
from var_jax.workflows.evaluate import read_predictions
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sources import open_records, processor_of
from var_jax.workflows.train import train


def demo(settings: RunSettings, workdir: Path) -> str:
    """The scores and one search that backtracked to a right answer, whose image is saved as `scene.png`."""
    require(settings.evaluation.data, "the demo needs --config.evaluation.data")
    results = train(settings, workdir)
    found = ((row, recovery(read_predictions(workdir, row))) for row in reversed(results))
    row, line = next(((row, line) for row, line in found if line), (None, None))
    if line is None:
        return f"{results_table(results)}\n\nNo search backtracked to a right answer."

    records = open_records(settings.evaluation.data, processor_of(files.find_model(str(workdir)), settings), workdir)
    query = next(record.query for record in each(records) if record.query.name == line["name"])
    command = ["var-jax", "ask", f"--model={workdir}", f"--question={query.question}"]
    for image in query.images[:1]:
        open_image(image).save(workdir / "scene.png")
        command.append(f"--image={workdir / 'scene.png'}")
    return (
        f"{results_table(results)}\n\n"
        f"A search by '{row}' that backtracked to the right answer (x: abandoned)\n"
        f"{printable(query.question)}\n{outline(line['tree'])}\n\n"
        f"Ask the trained model yourself:\n  {printable(shlex.join(command))}"
    )
