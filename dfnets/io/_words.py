"""Cuts text into words, in any script."""

import re
import unicodedata
from functools import cache

# Thai, Lao, Tibetan, Myanmar, Khmer, Japanese, Chinese and Korean: spaces do not part their words.
_UNSPACED = (
    "\u0e01-\u0fff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uac00-\ud7a3\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003134f"
)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")


def words_in(text: str) -> list[str]:
    """Returns each run of two or more letters and digits.

    Where no spaces part the words, each character and each pair of neighbours stands for one.

    Examples:
        >>> words_in("A cat, 足球队")
        ['cat', '足', '球', '队', '足球', '球队']
    """
    words = _word().findall(_UNSPACED_RUN.sub(" ", text))
    for run in _UNSPACED_RUN.findall(text):
        words += run
        words += (run[place : place + 2] for place in range(len(run) - 1))
    return words


@cache
def _word() -> re.Pattern[str]:
    r"""Python's \w leaves out combining marks, such as the vowel signs of Hindi."""
    characters = map(chr, range(0x300, 0x10000))
    marks = "".join(each for each in characters if unicodedata.category(each)[0] == "M")
    return re.compile(rf"[\w{marks}]{{2,}}")
