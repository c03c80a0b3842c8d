"""The four rewards of equation 1: `r = R_acc + alpha R_fmt + beta R_sem + gamma R_geo`."""

from var_jax.rewards.answers import matches
from var_jax.rewards.geometry import geometric
from var_jax.trajectory.text import well_formed

__all__ = ["geometric", "matches", "well_formed"]
