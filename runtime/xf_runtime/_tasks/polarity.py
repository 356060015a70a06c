"""Which of two labels is the positive one, where the labels themselves say."""

import math
from collections.abc import Sequence
from contextlib import suppress

from xf_runtime._tasks.task import Label

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_LETTERS = {"t": 1.0, "y": 1.0, "f": 0.0, "n": 0.0}


def yes_or_no(label: object) -> float:
    """Return 1 for a word or letter that means yes, 0 for one that means no, and else NaN."""
    return (_WORDS | _LETTERS).get(str(label).strip().casefold(), math.nan)


def infer_positive_index(classes: Sequence[Label]) -> int | None:
    """Return the index of the larger of two numbers, or of true or yes; and otherwise None."""
    texts = [str(label).strip().casefold() for label in classes]
    with suppress(ValueError):
        first, second = (float(text.replace(",", ".")) for text in texts)
        if first < second or first > second:
            return int(second > first)
    if set(texts) in ({"y", "n"}, {"t", "f"}):
        return int(_LETTERS[texts[1]])
    says_yes = [_WORDS.get(text) == 1 for text in texts]
    return says_yes.index(True) if sum(says_yes) == 1 else None
