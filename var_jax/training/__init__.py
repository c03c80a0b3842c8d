"""Losses, the sharded update, and the SFT and GRPO loops."""

from var_jax.training.advantages import group_advantages

__all__ = ["group_advantages"]
