"""Exact matching of normalised answers: an option, yes or no, a number, or short text. Never by substring."""

import decimal
import re
import unicodedata
from collections.abc import Sequence

from var_jax.data.record import LETTERS

MAX_CLOSED_WORDS = 8
MAX_SENTENCE_WORDS = 3  # Before a full stop.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3000-\u9fff]+")  # Chinese and Japanese have no spaces.
_WRAPPING = " *_`\"'“”‘’"  # noqa: RUF001 (curly quotes)
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]{1,3}(?:,[0-9]{3}){1,9}|[0-9]{1,30})(?:\.[0-9]{1,30})?|\.[0-9]{1,30})")
_LETTERED = re.compile(r"(?:option )?\(?([a-z])(?:\)|[.:)]+ (.+))?")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_SYNONYMS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())} | {"true": "yes", "false": "no"}


def _tidy(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return spaced.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!。")


def normalise(text: str) -> str | decimal.Decimal:
    text = re.sub("^(?:an?|the) ", "", _tidy(text))
    text = _SYNONYMS.get(text, text)
    return decimal.Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else text


def chosen_option(text: str, options: Sequence[str], letters: str = LETTERS) -> int | None:
    """The option that `text` names: by its letter, by its text, or by both if they agree."""
    texts = [normalise(option) for option in options]
    if match := _LETTERED.fullmatch(_tidy(text)):
        index = letters[: len(options)].find(match[1].upper())
        if index >= 0 and (not match[2] or normalise(match[2]) == texts[index]):
            return index
    return texts.index(normalise(text)) if normalise(text) in texts else None


def matches(answer: str, gold: str, options: Sequence[str] = (), letters: str = LETTERS) -> bool:
    """R_acc. `answer` may use other `letters` for the options than `gold` does."""
    if options:
        chosen = chosen_option(answer, options, letters)
        return chosen is not None and chosen == chosen_option(gold, options)
    return normalise(answer) == normalise(gold) != ""


def has_one_wording(answer: str) -> bool:
    """Yes, no, a number or a letter."""
    normal = normalise(answer)
    return isinstance(normal, decimal.Decimal) or bool(re.fullmatch("yes|no|[a-z]", normal))


def closed_form(answer: str, options: Sequence[str] = ()) -> bool:
    """Whether exact matching can judge against this answer. Nobody repeats a sentence word for word."""
    if options:
        return chosen_option(answer, options) is not None
    is_sentence = answer.rstrip(_WRAPPING).endswith((".", "!", "。")) and not answer.istitle()
    return len(_WORD.findall(answer)) <= (MAX_SENTENCE_WORDS if is_sentence else MAX_CLOSED_WORDS)
