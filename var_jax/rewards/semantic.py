"""R_sem, equation 2: can the policy answer from the perception alone, with no image?"""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from var_jax.data.prompts import brief, from_description
from var_jax.data.record import LETTERS, Query, Record
from var_jax.rewards.answers import chosen_option, closed_form, matches
from var_jax.rewards.grading import Attempt, grades, is_judged
from var_jax.rewards.judge import Judge
from var_jax.trajectory.reply import Evidence

BRIEF_TOKENS, FREE_TEXT_TOKENS = 16, 128


class Verifier(Protocol):
    def __call__(self, questions: Sequence[str], tokens: int = BRIEF_TOKENS, /) -> Sequence[str]:
        """The current policy's greedy answers to text-only questions."""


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


def judged_sufficient(
    cases: Sequence[tuple[Record, Quiz]], verifier: Verifier, judge: Judge | None
) -> Iterator[bool | None]:
    """As `sufficient`, with room for free text, and a judge to compare it with gold. None where the judge failed."""
    is_free = {quiz.question: not closed_form(record.answer, record.query.options) for record, quiz in cases}
    brief, free = ([question for question in is_free if is_free[question] == kind] for kind in (False, True))
    answers = dict(zip(brief + free, [*verifier(brief), *(free and verifier(free, FREE_TEXT_TOKENS))], strict=True))
    judged = grades([Attempt(record, answers[quiz.question]) for record, quiz in cases if is_judged(record)], judge)
    return (next(judged) if is_judged(record) else quiz.passed_by(answers[quiz.question]) for record, quiz in cases)
