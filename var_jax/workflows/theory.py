"""`theory`: both lemmas put to the test and, given a trained model, its own gamma and epsilon."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import tqdm

from var_jax import storage
from var_jax.data.pipeline import mapped
from var_jax.data.prompts import Processor
from var_jax.errors import located, require
from var_jax.evaluation.predict import sample
from var_jax.theory import estimates, lemma2, trials
from var_jax.theory.lemma1 import Lemma1
from var_jax.trajectory.reply import surviving
from var_jax.trajectory.text import read_trace
from var_jax.workflows import workdir as files
from var_jax.workflows.assistant import load
from var_jax.workflows.sources import open_source

MAX_TRIALS, MAX_CHILDREN = 1_000_000, 1000
RECORDS, SAMPLES = 300, 8


def of_lemmas(lemmas: Sequence[Lemma1], count: int) -> dict[str, Any]:
    require(1 <= count <= MAX_TRIALS, f"--trials must be from 1 to {MAX_TRIALS:,}")
    for lemma in lemmas:
        require(lemma.max_children <= MAX_CHILDREN, f"gamma={lemma.gamma} makes B over {MAX_CHILDREN}; raise it")
    cases = tqdm.tqdm(list(itertools.product(lemmas, trials.LANDINGS)), "lemma 1", unit="case", disable=None)
    return {
        "lemma_1": [trials.trial(lemma, landing, count) for lemma, landing in cases],
        "lemma_2": list(map(lemma2.check, lemma2.READINGS)),
    }


def _data_of(model: str) -> str:
    """What a run was evaluated on."""
    folder = storage.absolute(model)
    if (folder / files.RUN).exists():
        data = files.read_json(folder / files.RUN)["config"]["evaluation"]["data"]
    else:
        data = (folder / files.INPUTS).exists() and files.read_json(folder / files.CONFIG)["evaluation"]["data"]
    require(data, "give --data: records with traces, such as scenes/easy:validation")
    return str(data)


def of_model(model: str, data: str = "") -> dict[str, Any]:
    """It searches as it was trained to, at temperature 1, since the lemma is about a policy that samples."""
    assistant, data = load(model), data or _data_of(model)
    require(not assistant.settings.plain, f"{model} decodes in plain mode, which has no steps to count")
    records = open_source(data, Processor.of(assistant.policy).ruler, None).records
    chains = []
    for record in map(records.__getitem__, range(min(len(records), RECORDS))):
        with located(record.query.name):
            require(record.trace, "it needs a `trace`, to tell right steps from wrong")
            chains.append(surviving(read_trace(record.trace or "")))
    search = dataclasses.replace(assistant.settings, temperature=1.0)
    queries = mapped(lambda index: records[index].query, range(len(chains)))
    replies = sample(assistant.policy, queries, search, lambda index: (0, index), SAMPLES)
    shown = tqdm.tqdm(replies, "searching", len(chains) * SAMPLES, unit="search", disable=None)
    return {"model": model, "data": data} | estimates.estimate(((at, reply, chains[at]) for at, reply in shown), search)
