"""The real server on loopback, and the real `openai` client."""

import base64
import concurrent.futures
import contextlib
import dataclasses
import http.client
import signal
import socket
import threading
import time

import openai
import pytest
import uvicorn
from PIL import Image

from tests.helpers import finish, launch, noise, save_model, tagged_policy
from tests.servers import serving
from tests.sources import jpeg
from var_jax.data.images import file_bytes
from var_jax.qwen import checkpoint
from var_jax.search.settings import SearchSettings
from var_jax.workflows.assistant import Assistant
from var_jax.workflows.serving import batcher
from var_jax.workflows.serving.app import KEY_VARIABLE, ServeSettings, make_app

pytestmark = pytest.mark.xdist_group("serve")
SEARCH = SearchSettings(max_tokens=96, validators=())
IMAGE = jpeg(noise(150, 100))


@contextlib.contextmanager
def served(search=SEARCH, key="none", **settings):
    app = make_app(Assistant(tagged_policy(), search), "var", ServeSettings(**settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key=key, max_retries=0)
        finally:
            server.should_exit = True
            thread.join()


def inline(image):
    return f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"


def ask(client, text="What is it?", url=inline(IMAGE), **options):  # noqa: B008
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return client.chat.completions.create(model="any", messages=[{"role": "user", "content": content}], **options)


@pytest.fixture
def held(monkeypatch):
    """A gate that searches wait for, the sizes of their batches, and a count of the requests that were queued."""
    gate, sizes = threading.Event(), []

    def search(self, batch, original=batcher.Batcher._search):
        sizes.append(len(batch))
        assert gate.wait(60)
        original(self, batch)

    def submit(self, *job, original=batcher.Batcher.submit):
        done = original(self, *job)
        submitted.release()
        return done

    submitted = threading.Semaphore(0)
    monkeypatch.setattr(batcher.Batcher, "_search", search)
    monkeypatch.setattr(batcher.Batcher, "submit", submit)
    yield gate, sizes, submitted
    gate.set()


def test_requests_that_wait_are_one_batch_and_each_gets_what_ask_gives(held):
    (gate, sizes, submitted), questions = held, [f"What is {number}?" for number in range(5)]
    with served(max_queue=6) as client, concurrent.futures.ThreadPoolExecutor(8) as pool:
        first = pool.submit(ask, client, questions[0], temperature=1, seed=0)
        while not sizes:
            time.sleep(0.01)
        others = [
            pool.submit(ask, client, each, temperature=1, seed=seed, max_tokens=5)
            for seed, each in enumerate(questions)
            if seed
        ]
        broken = pool.submit(ask, client, url=inline(IMAGE[:3000]))
        assert all(submitted.acquire(timeout=60) for _ in range(6))
        with pytest.raises(openai.RateLimitError):
            ask(client)
        gate.set()
        answers = [future.result() for future in (first, *others)]
        assert isinstance(broken.exception(), openai.BadRequestError) and sizes == [1, 4]
    boxes = []
    for seed, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        alone = Assistant(tagged_policy(), SEARCH).ask(question, [IMAGE], seed=seed, temperature=1.0)
        message = answer.choices[0].message
        assert (message.content, message.reasoning_content) == (alone.answer, alone.text)
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (
            len(alone.prompt_ids),
            alone.tokens_spent,
        )
        assert message.boxes == [box.to_list() for box in alone.boxes]
        boxes += message.boxes
    assert boxes and any(corner != round(corner) for box in boxes for corner in box)  # The model saw 140 x 112.


def test_plain_mode_obeys_max_tokens_and_a_stream_is_the_same_reply():
    with served(dataclasses.replace(SEARCH, plain=True)) as client:
        whole, (chunk,) = ask(client, max_tokens=3), list(ask(client, max_tokens=3, stream=True))
        assert [model.id for model in client.models.list()] == ["var"]
    assert (whole.usage.completion_tokens, whole.choices[0].finish_reason) == (3, "length")
    assert chunk.choices[0].delta.content == whole.choices[0].message.content


def test_no_url_or_path_is_opened_and_each_limit_has_its_refusal(tmp_path):
    (tmp_path / "a.jpg").write_bytes(IMAGE)
    fetched, huge = [], inline(file_bytes(Image.new("1", (13_000, 13_000))))
    with served(max_request_mb=1) as client, serving(fetched.append) as elsewhere:
        for options, message in [
            *(
                ({"url": url}, "send each image inline")
                for url in (f"{elsewhere}/a.jpg", f"file://{tmp_path}/a.jpg", f"{tmp_path}/a.jpg")
            ),
            ({"url": inline(b"not an image")}, "not in a format"),
            ({"url": huge}, "150,000,000 pixels"),
            ({"text": "word " * 50_000}, "max_prompt_tokens"),
            ({"text": " "}, "no text"),
            ({"n": 2}, "n: "),
            ({"temperature": -1}, "temperature: "),
        ]:
            with pytest.raises(openai.BadRequestError, match=message):
                ask(client, **options)

        def status(body=b"{}", **headers):
            connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
            headers = {"Content-Type": "application/json"} | {
                name.replace("_", "-"): value for name, value in headers.items()
            }
            connection.request("POST", "/v1/chat/completions", body, headers)
            return connection.getresponse().status

        assert status(Content_Length="2000000") == status(iter([b" " * 1_000_001])) == 413
        assert (status(b"{"), status(Content_Type="text/plain"), status(Host="example.com")) == (400, 415, 403)
    assert not fetched


def test_a_key_is_asked_for_once_one_is_set(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "sk-ours")
    with served(key="sk-ours") as client:
        assert client.models.list().data
        with pytest.raises(openai.AuthenticationError):
            ask(client.with_options(api_key="sk-other"))


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_evaluate_can_score_it(tmp_path):
    save_model(checkpoint.Contents.of(tagged_policy()), tmp_path / "model")
    (tmp_path / "a.jpg").write_bytes(IMAGE)
    (tmp_path / "mine.csv").write_text("image,question,answer\na.jpg,What?,cat\na.jpg,Why?,so\n")
    process = launch("serve", f"--model={tmp_path / 'model'}", "--port=0", "--max_tokens=64")
    try:
        url = process.stdout.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        flags = (
            f"--endpoint={url}",
            "--model=var",
            f"--benchmarks={tmp_path / 'mine.csv'}",
            f"--workdir={tmp_path / 'run'}",
        )
        out, _ = finish(launch("evaluate", *flags))
        assert "mine: all; 2 items" in out and "unanswered" not in out
        _, err = finish(launch("serve", "--model=nowhere", f"--port={url.split(':')[-1].removesuffix('/v1')}"), 1)
        assert "in use" in err
    finally:
        process.send_signal(signal.SIGINT)
    finish(process, 130)
