import csv
import json

import pytest
import scipy.stats

from var_jax.evaluation.seeds import over_seeds
from var_jax.reporting import sweep_tables
from var_jax.storage import Path


def scores(vstar, hallusion):
    benchmarks = {
        "vstar": {"headline": "accuracy", "accuracy": vstar, "tokens": 10},
        "hallusionbench": {"headline": "aAcc", "aAcc": hallusion, "tokens": 30},
    }
    return {"benchmarks": benchmarks}


FULL = {0: scores(0.9, 0.5), 1: scores(0.7, 0.5), 2: scores(0.8, 0.6)}
LESS = {1: scores(0.6, 0.4), 2: scores(0.7, 0.4), 5: scores(0.1, 0.1)}


def test_intervals_are_students_and_differences_pair_the_seeds_in_common():
    found = over_seeds(LESS, FULL)
    mean, gap = found["scores"]["mean"], found["differences"]["mean"]
    assert mean["values"] == pytest.approx([0.5, 0.55, 0.1]) and found["tokens"]["mean"] == 20
    for figure, test in (
        (mean, scipy.stats.ttest_1samp(mean["values"], 0)),
        (gap, scipy.stats.ttest_rel([0.5, 0.55], [0.6, 0.7])),
    ):
        bounds = figure["mean"] - figure["radius"], figure["mean"] + figure["radius"]
        assert bounds == pytest.approx(tuple(test.confidence_interval()))


def test_no_mean_is_made_of_the_benchmarks_that_happen_to_have_a_score():
    found = over_seeds({0: scores(0.9, None)}, None)["scores"]
    assert found["mean"] is None and found["vstar"] == {"values": [0.9], "mean": 0.9, "radius": None}


def test_the_files_keep_the_paper_apart_and_titles_as_text(tmp_path):
    def row(name, title, *runs):
        return {"name": name, "variant": name, "title": title, "point": {}} | over_seeds(*runs)

    rows = {"3": row("3", "VAR", FULL, None), "4": row("4", "=cmd() | $\\bad{ & $", LESS, FULL)}
    sweep_tables.write({"rows": rows, "reference": "3", "failed": {}}, "table3", "table3", Path(tmp_path))
    assert json.loads((tmp_path / "table3.json").read_text())["3"] == pytest.approx([0.7, 0.6, 0.7])
    page = (tmp_path / "table3.md").read_text()
    assert "| 3 VAR | 80.0 ± 24.8 | 53.3 ± 14.3 | 66.7 ± 14.3 | - | 20 | 3 |" in page and r"=cmd() \| $" in page
    assert page.index("not measured here") < page.index("| paper: 3 VAR | 90.3 | 55.5 | - |")
    assert r"\$\textbackslash{}bad\{ \& \$ &" in (tmp_path / "table3.tex").read_text()
    lines = list(csv.DictReader((tmp_path / "table3.csv").open()))
    assert {line["title"][:2] for line in lines if line["row"] == "4"} == {"'="}
