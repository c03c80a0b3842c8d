"""How many records each source gives to a mix."""

from collections.abc import Mapping


def quotas(available: Mapping[str, int], weights: Mapping[str, float], total: int) -> dict[str, int]:
    """`total` records in proportion to the weights. None is repeated: what a source lacks, the others make up."""
    taken = dict.fromkeys(available, 0)
    # Those that run out first go first, so that their shortfall is known to the rest.
    order = sorted((name for name in available if weights[name]), key=lambda name: available[name] / weights[name])
    for place, name in enumerate(order):
        share = weights[name] / sum(weights[later] for later in order[place:])
        taken[name] = min(available[name], round((total - sum(taken.values())) * share))
    return taken
