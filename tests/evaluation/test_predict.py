from var_jax.evaluation.predict import majority
from var_jax.trajectory.reply import ROOT, Role, Stop, Vertex
from var_jax.trajectory.text import reply_at


def replies(*answers):
    """Each is less likely than the one before."""
    said = [Vertex(Role.PLAIN, 0, 1, (answer,), logprobs=[-at]) for at, answer in enumerate(answers)]
    return [reply_at([ROOT, vertex], 1, Stop.DONE) for vertex in said]


def test_the_majority_is_of_answers_however_they_are_spelt():
    assert majority(replies("dog", "Cat.", "cat")).answer == "Cat."
    assert majority(replies("A", "B", "a cat"), options=["a dog", "a cat"]).answer == "B"
    assert majority(replies("", "", "cat")).answer == "cat"
    assert majority(replies("dog", "cat")[::-1]).answer == "dog"
