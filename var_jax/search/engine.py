"""The device's side of one batch of searches: a cache, and the calls that fill, extend and probe it."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from var_jax import meter
from var_jax.data.prompts import PROBE, PROBE_NO, PROBE_YES, Prompt
from var_jax.qwen.inputs import Extent, collate
from var_jax.qwen.model import in_tower
from var_jax.qwen.policy import Policy
from var_jax.search import cache
from var_jax.search.kernel import Rules
from var_jax.search.rows import Rows
from var_jax.search.scheduler import Room, Scheduler
from var_jax.sharding import device_kind, put, ways
from var_jax.trajectory.packing import Group, fill
from var_jax.trajectory.tree import Span, chain

# For each device at a time. An accelerator needs so many to be busy; a CPU is busy with any.
PREFILL_TOKENS, CPU_PREFILL_TOKENS = 2048, 512
ROWS_PER_LEAF = 4  # A probe has room for so few of the rows, since most have no node to judge.


class Engine:
    def __init__(self, policy: Policy, room: Room, path_tokens: int):
        """`policy` is laid out for decoding."""
        self._policy, self._room, self._kinds = policy, room, policy.kinds
        self._weights = {name: weight for name, weight in policy.weights.items() if not in_tower(name)}
        self._paths: list[Any] = [None] * policy.config.num_hidden_layers
        self._prompts, self._prompt_tokens = list(self._paths), 0
        self._grow(self._paths, room.rows, path_tokens)
        self._lengths, self._positions = np.zeros((2, room.slots), np.int32)  # Up to, and of, each one's last token.

    def _grow(self, layers: list[Any], count: int, tokens: int) -> None:
        """In place, so that no more than one layer is held twice."""
        for index, held in enumerate(layers):
            layers[index] = cache.allocate(
                self._policy.config, self._policy.mesh, self._policy.dtype, count, tokens, held
            )

    def _call(self, program: Callable[..., Any], *arguments: Any) -> Any:
        with jax.set_mesh(self._policy.mesh):
            return program(self._policy.config, self._weights, self._prompts, *arguments)

    def _put(self, tree: Any) -> Any:
        return put(tree, self._policy.mesh, ("batch",))

    def reserve(self, prompt_tokens: int) -> None:
        """Makes room for prompts of this length, and keeps those that are stored."""
        if prompt_tokens > self._prompt_tokens:
            self._grow(self._prompts, self._room.slots, prompt_tokens)
            self._prompt_tokens = prompt_tokens

    @meter.phase("prefill")
    def store(self, prompts: Mapping[int, Prompt]) -> None:
        """Computes each prompt into its slot, packed side by side. Their images have been seen."""
        policy, length = self._policy, self._prompt_tokens
        slot_of = {chain(prompt.spans): slot for slot, prompt in prompts.items()}
        rows = fill(list(map(Group.of, slot_of)), length)
        budget = CPU_PREFILL_TOKENS if device_kind() == "cpu" else PREFILL_TOKENS
        size = min(max(budget // length, 1) * ways(policy.mesh, "batch"), self._room.slots)
        extent = Extent(length, length, policy.config.hidden_size * any(p.frames for p in prompts.values()))
        for start in range(0, len(rows), size):
            some: list[list[Span]] = (rows[start:] + [[]] * size)[:size]
            inputs, trees = collate(some, extent, policy.config.vision, policy.dtype)
            slots, offsets = np.full((2, size, length), self._room.slots, np.int32)
            for row, (roots, tree) in enumerate(zip(some, trees, strict=True)):
                for root, first in zip(roots, np.flatnonzero(tree.parent < 0), strict=False):
                    slot, span = slot_of[root], slice(first, tree.end[first])
                    slots[row, span], offsets[row, span] = slot, np.arange(len(root))
                    self._lengths[slot], self._positions[slot] = len(root) - 1, tree.positions[span][-1, 0]
                    meter.count(prompt_tokens=len(root), prompt_pairs=len(root) ** 2 / 2)
            self._prompts = self._call(cache.prefill, *self._put((inputs, slots, offsets)))
        jax.block_until_ready(self._prompts[:1])

    @meter.phase("decode")
    def decode(self, rows: Rows, rules: Rules, scheduler: Scheduler) -> Rows:
        """One slice. The rows come back as host arrays that may be edited."""
        seating = scheduler.seating(self._lengths)
        slots = seating.seat // self._room.seats
        self._context = self._put(cache.Context(seating, self._positions[slots]))
        *results, self._paths = self._call(
            cache.decode, self._context, self._paths, self._put(rows), rules, self._kinds
        )
        steps, after = jax.tree.map(np.array, jax.device_get(results))

        drawn = after.spent - rows.spent
        own, shared = drawn @ ((rows.length + after.length) / 2), drawn @ self._lengths[slots].astype(float)
        meter.count(decode_steps=steps, decoded_tokens=drawn.sum(), decoded_pairs=own + shared)
        meter.count(keys_read=own + steps * float(seating.lengths.sum()))
        if scheduler.prompts_wait:
            meter.count(rows_offered=steps * len(drawn), rows_used=drawn.sum())
        return after

    @meter.phase("probe")
    def follows(self, rows: Rows, nodes: Sequence[tuple[int, int]]) -> list[float]:
        """For each `(row, depth)`, the probability of yes rather than no after the probe under that node."""
        encode = self._policy.tokenizer.encode
        question, choices = encode(PROBE), np.array([encode(PROBE_YES)[0], encode(PROBE_NO)[0]])
        (count, _, _, replicas), found = self._room, dict[tuple[int, int], float]()
        each = math.ceil(count / replicas / ROWS_PER_LEAF)
        while waiting := dict(node for node in nodes if node not in found):  # One node of each row at a time.
            picked, (depths, of_row) = np.zeros(each * replicas, np.int32), np.zeros((2, count), np.int32)
            by_replica = itertools.groupby(sorted(waiting), key=lambda row: row * replicas // count)
            leaf_of = {row: at * each + n for at, own in by_replica for n, row in zip(range(each), own, strict=False)}
            for row, leaf in leaf_of.items():
                picked[leaf], of_row[row], depths[row] = row, leaf, waiting[row]
            # The node's last token may not be in the cache yet, so it leads the leaf.
            tokens = np.array([[rows.path.token[row, depths[row]], *question] for row in picked], np.int32)
            leaves = cache.Leaves._make([tokens, picked, of_row, rows.path.length[np.arange(count), depths]])
            chances = np.asarray(self._call(cache.probe, self._context, self._paths, self._put(leaves), choices))
            found |= {(row, waiting[row]): float(chances[leaf, 0]) for row, leaf in leaf_of.items()}
            meter.count(probe_tokens=len(leaf_of) * tokens.shape[1])
        return [found[node] for node in nodes]
