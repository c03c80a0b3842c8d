"""The manual: its links lead somewhere, and its commands and snippets run."""

import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import portpicker
import pytest
from var_jax.experiments.cli import COMMANDS
from var_jax.experiments.config_flag import resolve

from tests.helpers import finish, launch
from tests.runs import metrics_of
from var_jax.workflows.sweep.runs import runs_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# The rest need Qwen's weights, a user's data, or hours.
FOR_A_CPU = re.compile(r"var-jax (plan|theory) (?!.*table3)|--config=smoke|=runs/(demo|geo)\b|--dry_run")


def blocks(language):
    return [code for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands():
    lines = "\n".join(blocks("sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"^var-jax (?:'{[^']*'|.)*", lines, re.MULTILINE)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_names_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for name in re.findall(r"`(var_jax(?:\.\w+){2,})`", page.read_text()):
        assert callable(pkgutil.resolve_name(name)) or isinstance(pkgutil.resolve_name(name), property)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the snippets that are files lie, each under the name in its first line, or else under a number."""
    folder = tmp_path_factory.mktemp("manual")
    for index, code in enumerate(blocks("python")):
        if name := re.match(r"# (\w+\.py)", code) or "def get_config" in code:
            (folder / (f"config_{index}.py" if name is True else name[1])).write_text(code)
    return folder


def test_the_configs_resolve(folder):
    files = [file for file in folder.glob("*.py") if "def get_config" in file.read_text()]
    settings = {file.name: resolve(str(file), []) for file in files}
    assert len(settings) >= 5 and len(runs_of(settings["my_sweep.py"])) == 24


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_an_example_and_every_flag_that_the_manual_gives_it(name):
    printed = finish(launch(name, "--help"))[0]
    used = {
        word.partition("=")[0] for words in commands() if words[1] == name for word in words[2:] if word[:2] == "--"
    }
    assert re.search(rf"^var-jax {name}\b", printed, re.MULTILINE) and "--logtostderr" not in printed
    assert {flag.partition(".")[0] for flag in used} <= set(re.findall(r"^  (--\w+):", printed, re.MULTILINE))


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
def test_the_commands_and_snippets_that_a_cpu_can_run(folder):
    finish(launch("demo", "--config=smoke", "--workdir=runs/demo", cwd=folder))
    runnable = [words[1:] for words in commands() if FOR_A_CPU.search(" ".join(words)) and words[1] != "serve"]
    assert {words[0] for words in runnable} >= {"ask", "export", "plan", "report", "sweep", "theory"}
    for words in runnable:
        finish(launch(*words, cwd=folder))

    port = str(portpicker.pick_unused_port())
    server = launch("serve", "--model=runs/demo", f"--port={port}", cwd=folder)
    try:
        assert any(port in line for line in server.stdout)
        scripts = [code.replace("8000", port) for code in blocks("python") if "runs/demo" in code]
        assert len(scripts) >= 2
        for code in scripts:
            assert subprocess.run([sys.executable, "-c", code], cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    finally:
        server.kill()
        server.communicate()


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
def test_the_functions_and_their_config_run(folder):
    finish(launch("train", "--config=my_config.py", "--config.grpo.rewards.small_boxes=2", "--workdir=run", cwd=folder))
    last = metrics_of(folder / "run")[-1]
    weighed = sum(last[f"reward/{name}"] for name in ("acc", "fmt", "sem", "geo")) + 2 * last["reward/small_boxes"]
    assert last["reward"] == pytest.approx(weighed) and "clipped" not in last
