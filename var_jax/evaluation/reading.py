"""What a reply in free text chose. Nothing is guessed: a reply that names no choice, or several, is unread."""

import re
from collections.abc import Sequence

from var_jax.data.record import LETTERS

_MARKS = re.compile(r"[*`$#]|\\boxed|\\text(?:bf)?")
_CUE = re.compile(
    r"(?i:\b(?:answer|conclusion|(?:correct|best) (?:option|choice)))"
    r"(?: (?:is|would be)\b|\s*+[:\uff1a])[\s:]*+(?i:option )?"
)
_LETTER = re.compile(r"[(\[{]?([A-Z])(?![\w'’-])|\(([a-z])\)|([a-z])[.)]?$")  # noqa: RUF001
_STANDING_ALONE = re.compile(r"(?<![\w'’.-])([A-Z])(?![\w'’-])")  # noqa: RUF001
_OUTDONE = re.compile(r"\bthan\b[^.\n]*")  # In "the cat (A) is nearer than the dog (B)", what was not chosen.
_DENIED = re.compile(r"(?i)(?:\b(?:not|neither|nor)|n't)(?: the| option| an?)?(?: \S+ or)?[ (]*$")


def _is_a_word(text: str, at: int, options: Sequence[str]) -> bool:
    """Whether the capital at `at` is the article of "A red car is...", or the pronoun, and not an option's letter."""
    index, rest = LETTERS.index(text[at]), text[at + 1 : at + 200]
    if text[at] not in "AI" or not re.match(r" (?!is\b|and\b|or\b|because\b)[a-z]", rest):
        return False
    return not (options[index] and rest.strip().lower().startswith(options[index].lower()))


def _is_denied(hit: re.Match[str]) -> bool:
    return bool(_DENIED.search(hit.string, max(hit.start() - 40, 0), hit.start()))


def _leading(text: str, options: Sequence[str]) -> str | None:
    """The letter that opens the text, unless another is offered along with it."""
    if (
        not (match := _LETTER.match(text))
        or (letter := match[match.lastindex or 1].upper()) not in LETTERS[: len(options)]
    ):
        return None
    is_hedged = re.match(r"\)?\s*+(?:,|/|&|or\b|and\b)\s*+\(?[A-Z]\b", text[match.end() : match.end() + 20])
    return None if is_hedged or (match[1] and _is_a_word(text, match.start(1), options)) else letter


def _named(text: str, options: Sequence[str]) -> set[str]:
    """The options whose text occurs as whole words, and is not denied. One within a longer one does not count."""
    text, found = text.lower(), set()
    for letter, option in sorted(zip(LETTERS, options, strict=False), key=lambda each: -len(each[1])):
        if len(words := option.lower().strip(" .")) > 1 or words.isdigit():  # A diagram's label "a" is also a word.
            pattern = re.compile(rf"(?<![\w-])(?<!\d\.){re.escape(words)}(?![\w-]|\.\d)")
            if any(not _is_denied(hit) for hit in pattern.finditer(text)):
                found.add(letter)
            text = pattern.sub("\0", text)
    return found


def _only(found: set[str]) -> str | None:
    return next(iter(found)) if len(found) == 1 else None


def _sole(text: str, options: Sequence[str]) -> str | None:
    """The only letter that stands alone or, if none does, the only option that is named."""
    kept = _OUTDONE.sub("", text)
    letters = {
        hit[1]
        for hit in _STANDING_ALONE.finditer(kept)
        if hit[1] in LETTERS[: len(options)] and not _is_a_word(kept, hit.start(), options) and not _is_denied(hit)
    }
    return _only(letters) if letters else _only(_named(text, options)) or _only(_named(kept, options))


def choice(reply: str, options: Sequence[str]) -> str | None:
    """The letter of the chosen option. An option with no text is known by its letter alone. In order, that is

    1. what follows the last "answer is", "Answer:" or "Conclusion:" that names one,
    2. a letter that opens the reply, or is its last line,
    3. the only letter or option in the reply, or else in its first sentence.
    """
    text = _MARKS.sub("", reply).strip()
    for cue in reversed(list(_CUE.finditer(text))[-8:]):
        line = text[cue.end() :].partition("\n")[0]
        if letter := _leading(line, options) or _sole(line, options):
            return letter
    last_line, first_sentence = text.rpartition("\n")[2].strip(), re.split(r"(?<=\w\w|.\))\.\s|\n", text, maxsplit=1)[0]
    if letter := _leading(text, options) or _leading(last_line * (len(last_line) <= 4), options):
        return letter
    return _sole(text, options) or (None if first_sentence.endswith(":") else _sole(first_sentence, options))


def yes_or_no(reply: str) -> str | None:
    """Whichever of the two words occurs, if only one does."""
    return _only({"yes", "no"} & set(re.findall(r"[^\W_]+", reply.lower())))
