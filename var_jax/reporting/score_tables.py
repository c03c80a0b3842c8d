"""The scores of `train` and `evaluate` on a config's own data, as a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from var_jax.reporting import benchmark_tables
from var_jax.reporting.tables import Table

Results = Mapping[str, Any]
TITLES = {"base": "base", "cold_start": "cold start", "cold_start_search": "cold start with search", "var": "VAR"}


def title_of(row: str) -> str:
    return TITLES.get(row, row)


def _estimate(row: Results, name: str) -> str:
    return "-" if row[name] is None else "{:.3f} [{:.3f}, {:.3f}]".format(row[name], *row[f"{name}_interval"])


def _notes(name: str, row: Results) -> Iterator[str]:
    if row.get("unjudged"):
        yield f"{name}: the judge or the endpoint failed on {row['unjudged']} items, which the accuracy leaves out."
    if "planted" in row:
        rates = (f"a {kind.replace('_', ' ')} {each['rate']:.3f}" for kind, each in row["planted"].items())
        yield f"{name}: backtracks after {', '.join(rates)}."


def of_own_data(results: Results) -> Table | None:
    rows = {title_of(name): row for name, row in results.items() if isinstance(row, dict) and "suites" in row}
    if not rows:
        return None
    suites, lines = list(next(iter(rows.values()))["suites"]), []
    for name, row in rows.items():
        overall = [str(row["items"]), _estimate(row, "accuracy"), _estimate(row, "iou"), f"{row['tokens'] or 0:.0f}"]
        lines.append([name, *overall, *(_estimate(row["suites"][suite], "accuracy").split()[0] for suite in suites)])
    notes = [note for name, row in rows.items() for note in _notes(name, row)]
    return Table(["", "items", "accuracy [95%]", "IoU [95%]", "tokens", *suites], [("", lines)], notes)


def tables_of(results: Results, paper_table: str) -> list[Table]:
    on_benchmarks = benchmark_tables.table_of(results, paper_table) if benchmark_tables.measured(results) else None
    return list(filter(None, [of_own_data(results), on_benchmarks]))
