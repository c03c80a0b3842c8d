"""The device's side of one batch of searches: a cache, and the calls that fill, extend and probe it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from var_jax.data.prompts import PROBE, PROBE_NO, PROBE_YES, Prompt
from var_jax.qwen.inputs import SHORTEST_ROW, bucket, collate
from var_jax.qwen.policy import Policy
from var_jax.search import cache
from var_jax.search.kernel import Rules
from var_jax.search.rows import Rows
from var_jax.sharding import put, ways
from var_jax.trajectory.tree import chain, lay_out

PREFILL_TOKENS = 2048  # For each device at a time.


class Engine:
    def __init__(self, policy: Policy, *, slots: int, rows: int, prompt_tokens: int, path_tokens: int):
        """`policy` is laid out for decoding."""
        self._policy, self._slots, self._prompt_tokens = policy, slots, bucket(prompt_tokens, SHORTEST_ROW)
        self._kinds = policy.kinds
        self._prompts, self._paths = cache.empty_cache(
            policy.config,
            policy.mesh,
            policy.dtype,
            slots=slots,
            prompt_tokens=self._prompt_tokens,
            rows=rows,
            path_tokens=path_tokens,
        )

    def _call(self, program: Callable[..., Any], *arguments: Any) -> Any:
        with jax.set_mesh(self._policy.mesh):
            return program(self._policy.config, self._policy.weights, self._prompts, *arguments)

    def store(self, prompts: Sequence[tuple[int, Prompt]]) -> None:
        """Computes each prompt into its slot."""
        policy = self._policy
        size = min(max(PREFILL_TOKENS // self._prompt_tokens, 1) * ways(policy.mesh, "batch"), self._slots)
        for start in range(0, len(prompts), size):
            some = prompts[start : start + size]
            trees = [lay_out([chain(prompt.spans)], self._prompt_tokens) for _, prompt in some]
            trees += [lay_out([], self._prompt_tokens)] * (size - len(some))
            slots = np.array([slot for slot, _ in some] + [self._slots] * (size - len(some)), np.int32)
            inputs = put(collate(trees, policy.config.vision), policy.mesh, ("batch",))
            self._prompts = self._call(cache.prefill, inputs, slots)

    def decode(self, rows: Rows, rules: Rules) -> Rows:
        """One slice. The rows come back as host arrays that may be edited."""
        rows = put(rows, self._policy.mesh, ("batch",))
        rows, self._paths = self._call(cache.decode, self._paths, rows, rules, self._kinds)
        return jax.tree.map(np.array, jax.device_get(rows))

    def follows(self, rows: Rows, nodes: Sequence[tuple[int, int]]) -> list[float]:
        """For each `(row, depth)`, the probability of yes rather than no after the probe under that node."""
        policy, encode = self._policy, self._policy.tokenizer.encode
        question, choices = encode(PROBE), np.array([encode(PROBE_YES)[0], encode(PROBE_NO)[0]])
        found: dict[tuple[int, int], float] = {}
        while waiting := dict(node for node in nodes if node not in found):  # One node of each row at a time.
            depths = np.zeros_like(rows.depth)
            depths[list(waiting)] = list(waiting.values())
            at = np.arange(len(depths)), depths
            # The node's last token may not be in the cache yet, so it leads the leaf.
            tokens = np.column_stack([rows.path.token[at], np.tile(np.array(question, np.int32), (len(depths), 1))])
            leaf = put((tokens, rows.path.length[at]), policy.mesh, ("batch",))
            chances = np.asarray(self._call(cache.probe, self._paths, *leaf, choices))
            found |= {(row, depth): float(chances[row, 0]) for row, depth in waiting.items()}
        return [found[node] for node in nodes]
