"""`var_jax.load`: a model that answers questions."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from var_jax import runtime
from var_jax.data.images import open_image
from var_jax.data.record import ImageSource, Query
from var_jax.errors import require
from var_jax.qwen.policy import Policy, compute_dtype
from var_jax.reporting import drawing, examples, pages
from var_jax.search.driver import Request, Searcher
from var_jax.search.settings import SearchSettings
from var_jax.sharding import MeshShape, decoding_mesh, make_mesh
from var_jax.trajectory.reply import Reply
from var_jax.workflows import models
from var_jax.workflows.settings import read_settings


@dataclasses.dataclass(frozen=True, repr=False)
class Answer(Reply):
    """A reply, with the prompt that it answers. A notebook shows it as its images and its tree."""

    prompt_ids: Sequence[int]
    query: Query

    def with_boxes(self) -> Image.Image:
        """The images side by side, with the reply's boxes drawn."""
        require(self.query.images, "there is no image to draw on")
        return drawing.with_boxes(list(map(open_image, self.query.images)), self.boxes)

    def _repr_html_(self) -> str:
        asked = {"question": self.query.question, "options": self.query.options, "tokens": self.tokens_spent}
        return pages.reply(self.to_json() | asked, list(map(examples.thumbnail, self.query.images)))

    def to_json(self) -> dict[str, Any]:
        ids = {"prompt_ids": self.prompt_ids, "token_ids": self.token_ids, "logprobs": self.logprobs}
        return super().to_json() | ids


@dataclasses.dataclass(frozen=True, eq=False)
class Assistant:
    policy: Policy = dataclasses.field(repr=False)
    settings: SearchSettings

    def ask(
        self,
        question: str,
        images: Sequence[ImageSource] = (),
        *,
        options: Sequence[str] = (),
        seed: int = 0,
        **search: Any,
    ) -> Answer:
        """Images are paths, bytes or PIL images. Other keywords, such as `max_tokens`, change a search setting."""
        require(isinstance(images, list | tuple), "images must be a list, even of one")
        require(question.strip(), "the question is empty")
        settings = read_settings(self.settings, {"rows": 1} | search, "ask")
        searcher = Searcher(self.policy, settings)
        prompt = searcher.processor.prompt(Query(question, tuple(images), tuple(options)))
        ((reply,),) = searcher.search([Request(prompt, (seed,))])
        return Answer(**vars(reply), prompt_ids=prompt.tokens, query=prompt.query)


def load(model: str | os.PathLike[str], *, dtype: str = "auto", mesh: MeshShape | None = None) -> Assistant:
    """Loads a hub id, a Hugging Face folder, a workdir, or a stage or checkpoint of one such as `WORKDIR:best`.

    It searches as it was trained to or, if it has not been cold-started, decodes in plain mode. By default the
    weights are split over all devices along the tensor axis, which suits one question at a time.
    """
    runtime.configure_libraries()
    runtime.warn_of_an_idle_card()
    with models.opened(os.fspath(model)) as (_, contents, stamp):
        devices = decoding_mesh(make_mesh(mesh or MeshShape(fsdp=1, tensor=-1)))
        policy = contents.place(devices, compute_dtype(dtype))
    limits = read_settings(policy.limits, stamp.get("limits", {}))
    settings = read_settings(SearchSettings(), stamp.get("search", {}) | {"temperature": 0.0})
    return Assistant(
        dataclasses.replace(policy, limits=limits),
        settings if policy.tokenizer.has_tags else dataclasses.replace(settings, plain=True),
    )
