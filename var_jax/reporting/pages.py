"""Self-contained HTML: a workdir's report, and one reply for a notebook. The templates are in `page/`."""

import functools
import html
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from var_jax.reporting import charts, examples
from var_jax.reporting.tables import Table


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(pathlib.Path(__file__).with_name("page"))
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def report(
    title: str,
    summary: str,
    tables: Sequence[Table],
    plots: Sequence[bytes],
    curves: Sequence[charts.Chart],
    sets: Sequence[examples.Scored],
) -> str:
    """`plots` are PNG files."""
    shown, images = examples.within_budget(sets)
    page = {"title": title, "summary": summary, "tables": tables, "charts": curves, "frame": charts.FRAME}
    urls = [examples.data_url(plot, "png") for plot in plots]
    return _templates().get_template("report.html").render(page, plots=urls, sets=shown, images=images)


def reply(line: Mapping[str, Any], images: Sequence[examples.Thumbnail]) -> str:
    """In a frame, which keeps its style and script apart from the notebook's."""
    page = _templates().get_template("reply.html").render(title="A reply", item=examples.shown(line), images=images)
    height = max(500, 200 + 75 * max(vertex["depth"] for vertex in line["tree"]))
    style = f"width: 100%; height: {height}px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
