"""Each way of installing, into a new environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]
CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "JAX_NUM_CPU_DEVICES")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A repository of the checkout's files, what is built from it, and an environment."""
    home = tmp_path_factory.mktemp("install")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines():
        (home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, home / "source" / name)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run("git", *words.split(), cwd=home / "source")
    run(sys.executable, "-m", "build", "--outdir=dist", "source", cwd=home)
    run(sys.executable, "-m", "venv", "venv", cwd=home)
    return home


@pytest.mark.parametrize("route", ["whl", "tar.gz", "git"])
def test_the_demo_and_the_shipped_configs_work(home, route, tmp_path):
    pip, command = home / "venv/bin/pip", home / "venv/bin/var-jax"
    run(pip, "uninstall", "--yes", "var-jax", cwd=tmp_path)
    package = f"git+file://{home}/source" if route == "git" else next(home.glob(f"dist/*.{route}"))
    run(pip, "install", "--no-compile", package, cwd=tmp_path)

    (installed,) = home.glob("venv/lib/*/site-packages")
    assert not {"configs", "experiments", "tests", "third_party", "torch"} & {each.name for each in installed.iterdir()}
    assert {file.name for file in installed.glob("var_jax/configs/*.py")} == {
        file.name for file in CHECKOUT.glob("configs/*.py")
    }
    assert list(installed.glob("var_jax-*/**/LICENSE"))
    assert "report.html" in run(command, "demo", "--config=smoke", "--workdir=run", cwd=tmp_path)
    assert "data:image/png" in (tmp_path / "run/report.html").read_text()
    assert len(run(command, "sweep", "--config=table3", "--dry_run", cwd=tmp_path).splitlines()) == 24
    (launch,) = json.loads((tmp_path / "run/provenance.json").read_text())["launches"]
    assert launch["commit"] == (
        run("git", "rev-parse", "HEAD", cwd=home / "source").strip() if route == "git" else None
    )
