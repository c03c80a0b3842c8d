import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import scipy.stats

from var_jax.kernels import logprobs
from var_jax.trajectory.kinds import ANY


def test_chunks_match_a_softmax_over_the_allowed_tokens(monkeypatch):
    for limit in ("CHUNK_LOGITS", "CPU_CHUNK_LOGITS"):
        monkeypatch.setattr(logprobs, limit, 4 * 50)
    rng = np.random.default_rng(0)
    hidden, head, kinds = rng.normal(size=(2, 23, 8)), rng.normal(size=(50, 8)), rng.integers(31, size=50)
    tokens, wanted = rng.integers(50, size=(2, 23)), rng.random((2, 23)) < 0.4
    allowed = (rng.integers(ANY, size=(2, 23)) | 1 << kinds[tokens]).astype(np.int32)

    def chunked(hidden, head):
        return logprobs.chunked_logprobs(
            hidden, logprobs.Head(logprobs.logits_of, rows=head), kinds, allowed, tokens, 0.6, wanted
        )

    def whole(hidden, head):
        return [wanted * x for x in logprobs.plain_logprobs(hidden, lambda x: x @ head.T, kinds, allowed, tokens, 0.6)]

    chances = scipy.special.softmax(np.where(allowed[..., None] >> kinds & 1, hidden @ head.T / 0.6, -np.inf), -1)
    expected = np.log(np.take_along_axis(chances, tokens[..., None], -1)[..., 0]), scipy.stats.entropy(chances, axis=-1)
    np.testing.assert_allclose(chunked(hidden, head), wanted * np.array(expected), atol=1e-5)
    ours, theirs = (jax.grad(lambda *x, f=f: (f(*x)[0] ** 2).sum(), (0, 1))(hidden, head) for f in (chunked, whole))
    for gradient, reference in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(gradient, reference, atol=1e-3, rtol=1e-4)


def test_neither_pass_holds_all_logits():
    length, vocab = 32_768, 152_064
    floats, ints = (
        lambda *shape, dtype=dtype: jax.ShapeDtypeStruct(shape, dtype) for dtype in (jnp.float32, jnp.int32)
    )

    def loss(hidden, head, kinds, tokens):
        return logprobs.chunked_logprobs(
            hidden, logprobs.Head(logprobs.logits_of, rows=head), kinds, tokens, tokens, 1.0, tokens > 0
        )[0].sum()

    lowered = jax.jit(jax.grad(loss, (0, 1))).lower(
        floats(1, length, 16), floats(vocab, 16), ints(vocab), ints(1, length)
    )
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 4 * length * vocab / 6
