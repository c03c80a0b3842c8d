"""Workdirs, data and models under gs://, against an emulator on loopback."""

import signal
import time

import portpicker
import pytest
import requests
from gcp_storage_emulator.handlers import objects as emulated
from gcp_storage_emulator.server import create_server

from tests.helpers import finish, launch
from tests.runs import assert_same_weights, flags_of, metrics_of, prepare
from var_jax.errors import UserError
from var_jax.storage import Path
from var_jax.workflows import lock


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The environment that points both clients at the emulator, so that neither looks for credentials elsewhere."""
    download = emulated.download

    def with_generation(request, response, storage):
        """TensorStore needs this header, which the emulator leaves out."""
        download(request, response, storage)
        if response.status < 300:
            response["x-goog-generation"] = storage.get_file_obj("lab", request.params["object_id"])["generation"]

    monkeypatch.setattr(emulated, "download", with_generation)
    address = f"127.0.0.1:{portpicker.pick_unused_port()}"
    server = create_server("127.0.0.1", int(address.partition(":")[2]), in_memory=True, default_bucket="lab")
    server.start()
    yield {
        **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{address}"),
        **dict.fromkeys(["GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"], address),
        "FSSPEC_GCS_TOKEN": "anon",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "absent.json"),
        "GCSFS_NO_TELEMETRY": "1",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "TENSORSTORE_GCS_BACKEND": "gcs",
    }
    server.stop()


@pytest.mark.slow
def test_a_killed_run_in_a_bucket_goes_on_and_ends_as_one_on_a_disk(bucket, tmp_path):
    changes = prepare(tmp_path) | {
        "grpo.lora.rank": 2,
        "grpo.steps": 40,
        "checkpoints.every_steps": 10,
        "checkpoints.keep_last": 4,
    }
    changes["evaluation.data"] = changes["grpo.data"]
    finish(launch("train", *flags_of(changes, tmp_path / "local")))

    objects = f"{bucket['STORAGE_EMULATOR_HOST']}/storage/v1/b/lab/o"
    for file in (file for file in (*tmp_path.glob("*.*"), *tmp_path.glob("model/*")) if file.is_file()):
        query = {"uploadType": "media", "name": str(file.relative_to(tmp_path))}
        requests.post(
            objects.replace("/storage", "/upload/storage"), file.read_bytes(), params=query
        ).raise_for_status()
    flags = [flag.replace(str(tmp_path), "gs://lab") for flag in flags_of(changes, tmp_path / "run")]

    def download(name):
        return requests.get(f"{objects}/{name.replace('/', '%2F')}", params={"alt": "media"})

    process = launch("train", *flags, env=bucket)
    while process.poll() is None and not download("run/checkpoints/grpo/10/commit_success.txt").ok:
        time.sleep(0.05)
    process.kill()
    finish(process, -signal.SIGKILL)
    out, err = finish(launch("train", *flags, env=bucket))
    assert "VAR" in out and " 0/40" not in err

    (tmp_path / "metrics.jsonl").write_bytes(download("run/metrics.jsonl").content)
    assert [line["loss"] for line in metrics_of(tmp_path)] == [line["loss"] for line in metrics_of(tmp_path / "local")]
    finish(launch("export", "--model=gs://lab/run:40", "--out=gs://lab/export", env=bucket))
    for source, out in (("gs://lab/export", "theirs"), (tmp_path / "local", "ours")):
        finish(launch("export", f"--model={source}", f"--out={tmp_path / out}", env=bucket))
    assert_same_weights(tmp_path / "theirs", tmp_path / "ours")


@pytest.mark.slow
def test_a_data_set_in_a_bucket_is_evaluated_as_its_source_is(bucket, tmp_path):
    changes = prepare(tmp_path)
    finish(launch("prepare", f"--source={changes['grpo.data']}", "--out=gs://lab/set", env=bucket))
    _, refusal = finish(launch("prepare", f"--source={changes['grpo.data']}", "--out=gs://lab/set", env=bucket), 1)
    scores = [
        finish(launch("evaluate", *flags_of(changes | {"evaluation.data": data}, workdir), env=bucket))[0]
        for data, workdir in (("gs://lab/set", "gs://lab/run"), (changes["grpo.data"], tmp_path / "run"))
    ]
    assert "already holds a data set" in refusal and scores[0] == scores[1] and "accuracy" in scores[0]


def test_a_lease_keeps_out_a_second_run_while_it_is_renewed_and_not_after(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr("var_jax.storage.is_remote", lambda _: True)
    (tmp_path / lock.LOCK).write_text("a dead run")

    def whole(file, read=lock._holder):
        """A bucket never shows a file that is half written, as a disk does."""
        while not (holder := read(file)) and file.exists():
            pass
        return holder

    monkeypatch.setattr(lock, "_holder", whole)
    with lock.locked(Path(tmp_path)), pytest.raises(UserError, match="a live run"), lock.locked(Path(tmp_path)):
        pass
    assert not (tmp_path / lock.LOCK).exists()
