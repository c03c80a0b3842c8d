"""Attention fused by cuDNN, for Ampere and later GPUs. Each function mirrors its namesake in `plain`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from var_jax.kernels.plain import Keys, LogSumExp, Queries


def supports(q: Queries) -> bool:
    device = jax.devices()[0]
    modern = device.platform == "gpu" and "NVIDIA" in device.device_kind and float(device.compute_capability) >= 8
    return modern and q.dtype == jnp.bfloat16 and q.shape[-1] % 8 == 0 and q.shape[-1] <= 128


def tree_attention(q: Queries, k: Keys, v: Keys, end: Int[Array, "batch keys"]) -> Queries:
    # The causal flag supplies `j <= i`, and lets cuDNN skip the blocks above the diagonal.
    in_subtree = jnp.arange(q.shape[1])[None, None, :, None] < end[:, None, None, :]
    return jax.nn.dot_product_attention(q, k, v, mask=in_subtree, is_causal=True, implementation="cudnn")


def masked_attention(
    q: Queries, k: Keys, v: Keys, start: Int[Array, "batch keys"], end: Int[Array, "batch keys"]
) -> Queries:
    i = jnp.arange(q.shape[1])[None, None, :, None]
    visible = (start[:, None, None] <= i) & (i < end[:, None, None])
    seen = (end > 0).sum(-1)  # cuDNN stops there.
    return jax.nn.dot_product_attention(q, k, v, mask=visible, key_value_seq_lengths=seen, implementation="cudnn")


def prefix_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> Queries:
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=jnp.maximum(lengths, 1), implementation="cudnn")


def partial_attention(q: Queries, k: Keys, v: Keys, lengths: Int[Array, " batch"]) -> tuple[Queries, LogSumExp]:
    """For decoding only: no gradient flows through the log-sum-exp."""
    # `jax.nn` wraps this call but rounds the log-sum-exp to bfloat16, which is an error of 1 at a score of 256.
    from jax._src.cudnn import fused_attention_stablehlo as fused

    out, lse = fused.dot_product_attention(
        q,
        k,
        v,
        q_seqlen=jnp.full_like(lengths, q.shape[1]),
        kv_seqlen=jnp.maximum(lengths, 1),
        scale=q.shape[-1] ** -0.5,
        mask_type=fused.MaskType.PADDING,
        return_residual=True,
    )
    return out, lse.swapaxes(1, 2)
