"""One thread owns the model. It searches for all the requests that are waiting at once, and answers each as it ends."""

import concurrent.futures
import dataclasses
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from var_jax.data.prompts import Processor, Prompt
from var_jax.data.record import Query
from var_jax.qwen.policy import Policy
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.trajectory.packing import bucket
from var_jax.trajectory.reply import Reply

GATHER_SECONDS = 0.01  # Requests that were sent together arrive within about this of each other.
PROMPT_TOKENS_A_ROW = 2048  # A batch of longer prompts has fewer, since each gets the room of the longest.
_DECODERS = 4  # Of images.


class Job(NamedTuple):
    query: Query
    search: SearchSettings
    seed: int
    done: concurrent.futures.Future[tuple[Reply, int]]  # The reply, and the length of its prompt.


class Batcher:
    def __init__(self, policy: Policy, rows: int):
        self._policy, self._processor, self._rows = policy, Processor.of(policy), rows
        self._waiting = queue.SimpleQueue[Job | None]()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, query: Query, search: SearchSettings, seed: int) -> concurrent.futures.Future[tuple[Reply, int]]:
        self._waiting.put(job := Job(query, search, seed, concurrent.futures.Future()))
        return job.done

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _gathered(self) -> list[Job | None]:
        jobs = [self._waiting.get()]
        try:
            while len(jobs) < self._rows:
                jobs.append(self._waiting.get(timeout=GATHER_SECONDS))
        except queue.Empty:
            pass
        return jobs

    def _work(self) -> None:
        is_open = True
        with concurrent.futures.ThreadPoolExecutor(_DECODERS) as pool:
            while is_open:
                is_open = None not in (gathered := self._gathered())
                jobs = [job for job in gathered if job and job.done.set_running_or_notify_cancel()]
                ready = [
                    (job, prompt) for job, prompt in zip(jobs, pool.map(self._prompt, jobs), strict=True) if prompt
                ]
                for batch in self._batches(ready):
                    self._search(batch)

    def _prompt(self, job: Job) -> Prompt | None:
        try:
            return self._processor.prompt(job.query)
        except Exception as error:  # One caller's fault must not reach the others.
            job.done.set_exception(error)
            return None

    def _batches(self, ready: Sequence[tuple[Job, Prompt]]) -> Iterator[list[tuple[Job, Prompt]]]:
        for search in dict.fromkeys(job.search for job, _ in ready):
            alike = sorted((each for each in ready if each[0].search == search), key=lambda each: -len(each[1].tokens))
            while alike:
                size = max(self._rows * PROMPT_TOKENS_A_ROW // len(alike[0][1].tokens), 1)
                yield alike[:size]
                alike = alike[size:]

    def _search(self, batch: Sequence[tuple[Job, Prompt]]) -> None:
        # Each number of rows is compiled, so there are few.
        search = dataclasses.replace(batch[0][0].search, rows=min(bucket(len(batch), steps=1), self._rows))
        requests = [Request(prompt, (job.seed,)) for job, prompt in batch]
        try:
            for (index, _), reply in Searcher(self._policy, search).stream([requests], len(requests)):
                batch[index][0].done.set_result((reply, len(requests[index].prompt.tokens)))
        except Exception as error:  # Such as too little memory. The server goes on.
            for job in (job for job, _ in batch if not job.done.done()):
                job.done.set_exception(error)
