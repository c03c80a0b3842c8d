"""Log-probs under the grammar's mask, without ever holding all logits."""

from typing import Any

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from var_jax.kernels.blocks import gather
from var_jax.kernels.plain import MASKED
from var_jax.sharding import constrain, device_kind
from var_jax.trajectory.kinds import token_mask

# Logits held at a time for each row. An accelerator wants large products; a CPU pays for every fresh page.
CHUNK_LOGITS, CPU_CHUNK_LOGITS = 2**27, 2**23

PerToken = Float[Array, "batch tokens"]
Head = jax.tree_util.Partial  # From hidden states to logits, in float32. Its leaves are its weights.


@jax.custom_vjp
def logits_of(hidden: Float[Array, "*batch width"], rows: Float[Array, "vocab width"]) -> Float[Array, "*batch vocab"]:
    """In float32. The gradient comes back in the inputs' dtype, or the whole head would be widened to meet it."""
    return jnp.einsum("...d,vd->...v", hidden, rows, preferred_element_type=jnp.float32)


def _pull_back(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (hidden, rows), cotangent = inputs, cotangent.astype(inputs[0].dtype)
    return cotangent @ rows, jnp.einsum("...v,...d->vd", cotangent, hidden)


logits_of.defvjp(lambda *inputs: (logits_of(*inputs), inputs), _pull_back)


def masked_log_softmax(
    hidden: Float[Array, "*batch width"],
    head: Head,
    kinds: Int[Array, " vocab"],
    allowed: Int[Array, "*batch"],
    temperature: float | Array,
) -> Float[Array, "*batch vocab"]:
    """The policy's distribution. The sampler and the trainer both call this."""
    logits = constrain(head(hidden), ("batch", *[None] * (hidden.ndim - 2), "vocab"))
    return jax.nn.log_softmax(jnp.where(token_mask(allowed, kinds), logits / temperature, MASKED))


def plain_logprobs(
    hidden: Float[Array, "batch tokens width"],
    head: Head,
    kinds: Int[Array, " vocab"],
    allowed: Int[Array, "batch tokens"],
    tokens: Int[Array, "batch tokens"],
    temperature: float,
) -> tuple[PerToken, PerToken]:
    """Each token's log-prob, and the entropy of its distribution (which passes no gradient)."""
    logprobs = masked_log_softmax(hidden, head, kinds, allowed, temperature)
    entropy = -(jnp.exp(logprobs) * logprobs).sum(-1)
    # A sum and not a gather, whose gradient would be written out in full.
    drawn = jnp.where(jax.nn.one_hot(tokens, len(kinds), dtype=bool), logprobs, 0).sum(-1)
    return drawn, jax.lax.stop_gradient(entropy)


@jax.custom_vjp
def _if_needed(hidden: Array, head: Head, rest: tuple[Any, ...], needed: Bool[Array, ""]) -> tuple[PerToken, PerToken]:
    """`plain_logprobs`, or zeros. It keeps only its inputs; under `jax.checkpoint`, a `cond` would copy the head."""
    nothing = jnp.zeros(hidden.shape[:-1])
    return jax.lax.cond(needed, lambda: plain_logprobs(hidden, head, *rest), lambda: (nothing, nothing))


def _pull_back_if_needed(inputs: tuple[Any, ...], cotangents: tuple[PerToken, PerToken]) -> tuple[Any, ...]:
    *varied, rest, needed = inputs

    def pull_back() -> tuple[Array, Head]:
        return jax.vjp(lambda *varied: plain_logprobs(*varied, *rest), *varied)[1](cotangents)

    return *jax.lax.cond(needed, pull_back, lambda: jax.tree.map(jnp.zeros_like, tuple(varied))), None, None


_if_needed.defvjp(lambda *inputs: (_if_needed(*inputs), inputs), _pull_back_if_needed)


def chunk_tokens(words: int) -> int:
    """Whole tiles of a matrix product, where there is room for one."""
    most = max((CPU_CHUNK_LOGITS if device_kind() == "cpu" else CHUNK_LOGITS) // words, 1)
    return most - most % 128 or most


@jax.named_scope("logprobs")
def chunked_logprobs(
    hidden: Float[Array, "batch tokens width"],
    head: Head,
    kinds: Int[Array, " vocab"],
    allowed: Int[Array, "batch tokens"],
    tokens: Int[Array, "batch tokens"],
    temperature: float,
    wanted: Bool[Array, "batch tokens"],
) -> tuple[PerToken, PerToken]:
    """`plain_logprobs` where `wanted` and 0 elsewhere, a chunk at a time in both directions."""
    length, chunk = tokens.shape[1], chunk_tokens(len(kinds))
    if length <= chunk:
        logprobs, entropy = plain_logprobs(hidden, head, kinds, allowed, tokens, temperature)
        return jnp.where(wanted, logprobs, 0), jnp.where(wanted, entropy, 0)

    # Wanted tokens go first, so that the chunks that hold only prompt and padding are skipped.
    order = jnp.argsort(~wanted, axis=1)
    padded_order = jnp.pad(order, ((0, 0), (0, -length % chunk)), mode="edge")

    def score(inputs: tuple[Array, ...]) -> tuple[PerToken, PerToken]:
        hidden, allowed, tokens, wanted = inputs
        return _if_needed(hidden, head, (kinds, allowed, tokens, temperature), wanted.any())

    ordered = (gather(x, padded_order) for x in (hidden, allowed, tokens, wanted))
    scores = jax.lax.map(score, tuple(einops.rearrange(x, "b (n t) ... -> n b t ...", t=chunk) for x in ordered))
    restore = jnp.argsort(order, axis=1)
    logprobs, entropy = (gather(einops.rearrange(x, "n b t -> b (n t)"), restore) for x in scores)
    return jnp.where(wanted, logprobs, 0), jnp.where(wanted, entropy, 0)
