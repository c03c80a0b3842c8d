"""The grammar-masked tree search: its kernel, cache, validators and driver."""

from var_jax.search.validators import Check, Tools
from var_jax.trajectory.reply import Rejection

__all__ = ["Check", "Rejection", "Tools"]
