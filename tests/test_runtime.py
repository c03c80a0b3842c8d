import os
import subprocess
import sys
import types

from var_jax import runtime

PROGRAM = """
import jax
from var_jax import runtime
runtime.configure()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jax.jit(lambda x: x * 2)(1.0)
"""


def events(**changes):
    env = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    env |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"} | {name: str(value) for name, value in changes.items()}
    return subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True, check=True).stdout


def test_a_second_launch_finds_its_programs_unless_the_user_has_chosen_otherwise(tmp_path):
    assert "cache_hits" not in events(XDG_CACHE_HOME=tmp_path)
    assert "cache_hits" in events(XDG_CACHE_HOME=tmp_path)
    assert "cache_hits" not in events(XDG_CACHE_HOME=tmp_path, JAX_COMPILATION_CACHE_DIR=tmp_path / "mine")
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["mine", "var-jax"]


def test_a_cache_that_is_damaged_or_cannot_be_written_stops_nothing(tmp_path):
    events(XDG_CACHE_HOME=tmp_path)
    (entry,) = (tmp_path / "var-jax").iterdir()
    entry.write_bytes(entry.read_bytes()[:99])
    assert "cache_hits" not in events(XDG_CACHE_HOME=tmp_path) + events(XDG_CACHE_HOME=entry)


def test_a_card_that_jax_cannot_use_is_pointed_out(tmp_path, monkeypatch, caplog):
    def said():
        caplog.clear()
        runtime.warn_of_an_idle_card.__wrapped__()
        return caplog.text

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)
    assert not said()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert 'pip install "jax[cuda13]"' in said()
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [types.SimpleNamespace(name="xla_cuda13")])
    assert not said()
