"""Evaluates models on records, and writes their predictions and scores."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tqdm

from var_jax.data.record import Records, each
from var_jax.errors import require
from var_jax.evaluation.predict import predict
from var_jax.evaluation.scores import grade, summarise
from var_jax.qwen.policy import Policy
from var_jax.search.settings import SearchSettings
from var_jax.workflows import workdir as files
from var_jax.workflows.settings import RunSettings
from var_jax.workflows.sources import load_policy, open_records, processor_of, require_exists, require_gradable


def evaluate_row(
    row: str, policy: Policy, search: SearchSettings, records: Records, settings: RunSettings, workdir: Path
) -> dict[str, Any]:
    """One model under one decoding. A model that has not been cold-started decodes in plain mode."""
    search = search if policy.tokenizer.has_tags else dataclasses.replace(search, plain=True)
    items = list(each(records))
    replies = predict(policy, [record.query for record in items], search, settings.seed)
    lines = list(map(grade, items, tqdm.tqdm(replies, f"evaluate {row}", len(items), unit="item")))
    with files.atomically(files.predictions_file(workdir, row)) as draft:
        draft.write_text("".join(json.dumps({"format_version": files.FORMAT_VERSION} | line) + "\n" for line in lines))
    method = {"data": settings.evaluation.data, "search": dataclasses.asdict(search), "limits": vars(policy.limits)}
    return summarise(lines) | method


def read_predictions(workdir: Path, row: str) -> Iterator[dict[str, Any]]:
    with files.predictions_file(workdir, row).open() as lines:
        yield from map(json.loads, lines)


def evaluate(settings: RunSettings, model: str, workdir: Path) -> dict[str, Any]:
    """Scores `model` on the config's evaluation data, as the row "model"."""
    require(settings.evaluation.data, "there is nothing to evaluate on; set --config.evaluation.data")
    require_exists(settings.evaluation.data)
    folder = files.find_model(model)
    run = {"command": "evaluate", **dataclasses.asdict(settings), "model": str(folder.resolve())}
    files.check_free(workdir, run)
    records = open_records(settings.evaluation.data, processor_of(folder, settings), workdir)
    require_gradable(records)
    files.claim(workdir, run)
    results = {
        "model": evaluate_row("model", load_policy(folder, settings), settings.search, records, settings, workdir)
    }
    files.write_json(workdir / files.RESULTS, results)
    return results
