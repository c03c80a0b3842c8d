"""What `theory` found, as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from var_jax.reporting.terminal import printable, table
from var_jax.theory.estimates import GAMMA

Found = Mapping[str, Any]
_CASE = "gamma {gamma}, delta {delta}, T_max {max_depth}"


def _grid(cases: Sequence[Found]) -> str:
    landings = list(dict.fromkeys(case["landing"] for case in cases))
    cells = [["gamma", "delta", "T_max", "epsilon", "B", "promised", *landings]]
    for start in range(0, len(cases), len(landings)):
        some = cases[start : start + len(landings)]
        line = "{gamma}|{delta}|{max_depth}|{epsilon:.4f}|{max_children}|{promised:.3f} {max_leaves:4}".format(
            **some[0]
        )
        cells.append([*line.split("|"), *map(_outcome, some)])
    return table(cells)


def _outcome(case: Found) -> str:
    fails, over = ("!" if case[name] else " " for name in ("success_fails", "over_the_bound"))
    return f"{case['success']:.3f}{fails}{case['most_leaves']:4}{over}"


def _verdicts(cases: Sequence[Found]) -> Iterator[str]:
    for landing in dict.fromkeys(case["landing"] for case in cases):
        own = [case for case in cases if case["landing"] == landing]
        failing, over = ([case for case in own if case[name]] for name in ("success_fails", "over_the_bound"))
        yield f"{landing}: success fails in {len(failing)} of {len(own)} cases, and the bound on leaves in {len(over)}."
        if worst := min(failing, key=lambda case: case["success"] - case["promised"], default=None):
            yield f"  At {_CASE}, success is {{success:.3f}} and not {{promised:.3f}}.".format(**worst)
        if worst := max(over, key=lambda case: case["over_the_bound"], default=None):
            counts = "{over_the_bound} of {trials} searches have over {max_leaves} leaves"
            yield f"  At {_CASE}, {counts}; {{successes_over_the_bound}} of those succeed.".format(**worst)
    if cut := sum(case["cut"] for case in cases):
        yield f"{cut} searches ran out of tokens, and count as failures."


def _parity(found: Found) -> str:
    case = found["case"] and " For x = {bits} and pi = {permutation}, the formula gives {claimed}".format(
        **found["case"]
    )
    solver = case and f" and the solver {found['case']['found'] or 'a tie'}."
    return "If {reading}: {agree} of {cases} inputs agree, and {ties} are ties.".format(**found) + (
        case + solver if case else ""
    )


def _policy(found: Found) -> str:
    meanings = {
        "gamma": "gamma: the share of tries on a right path that are right",
        "epsilon_of_progress": f"epsilon of condition 1: the share of steps that are right less often than {GAMMA}",
        "epsilon_of_recovery": "epsilon of condition 2: the share of wrong steps that are never undone",
        "right_steps_abandoned": "the share of right steps that are abandoned, which the lemma leaves out",
        "guaranteed": "success that the lemma guarantees",
        "predicted": "success by equation 5, with these rates",
        "observed": "success observed: the whole chain is right",
    }
    title = printable("{model} on {data}: {searches} searches with B = {max_children}".format(**found))
    return "\n".join([title, *(f"  {found[name]:.3f}  {meaning}" for name, meaning in meanings.items())])


def account(found: Found) -> str:
    title = (
        "Lemma 1: success, and the most backtrack leaves of a search, by where backtracks land (!: the promise fails)"
    )
    parts = [f"{title}\n{_grid(found['lemma_1'])}", "\n".join(_verdicts(found["lemma_1"]))]
    parts.append(
        "\n".join(["Lemma 2: the parity formula beside Dijkstra's algorithm", *map(_parity, found["lemma_2"])])
    )
    return "\n\n".join([*parts, _policy(found["policy"])] if "policy" in found else parts)
