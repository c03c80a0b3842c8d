"""R_sem, equation 2: can the policy answer from the perception alone, with no image?"""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from var_jax.data.prompts import brief, from_description
from var_jax.data.record import LETTERS, Query
from var_jax.rewards.answers import chosen_option, matches
from var_jax.trajectory.reply import Evidence

# The current policy: short greedy answers to text-only questions.
Verifier = Callable[[Sequence[str]], Sequence[str]]


class Quiz(NamedTuple):
    """A text-only question, and the answer that would confirm the perception."""

    question: str
    expected: str
    options: Sequence[str]
    letters: str  # Each option's letter in `question`.

    def passed_by(self, answer: str) -> bool:
        return matches(answer, self.expected, self.options, self.letters)

    @property
    def right_answer(self) -> str:
        chosen = chosen_option(self.expected, self.options)
        return self.expected if chosen is None else self.letters[chosen]


def quiz(query: Query, perception: Evidence, expected: str) -> Quiz:
    """Options get a new order and new letters, so that a perception that says "the answer is B" earns nothing."""
    count, seen = len(query.options), "".join(map(str, perception)).strip()
    order = random.Random(query.question + seen).sample(range(count), count) if count else []
    fresh = (LETTERS * 2)[count : 2 * count]
    question = brief(from_description(seen, query.question), [query.options[index] for index in order], fresh)
    return Quiz(question, expected, query.options, "".join(fresh[order.index(index)] for index in range(count)))


def sufficient(quizzes: Sequence[Quiz], verifier: Verifier) -> list[bool]:
    answers = verifier([quiz.question for quiz in quizzes])
    return [quiz.passed_by(answer) for quiz, answer in zip(quizzes, answers, strict=True)]
