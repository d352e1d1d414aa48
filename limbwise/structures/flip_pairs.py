"""Inferring from keypoint names which pairs swap under a horizontal flip."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
# Initials such as TL (top left), HL (hind left) and LF (left front).
_RIGHT_BY_LEFT = {
    "left": "right",
    "l": "r",
    **{f"{initial}l": f"{initial}r" for initial in "tbulfhrm"},
    **{f"l{initial}": f"r{initial}" for initial in "tbfh"},
}
_SIDE_WORD = re.compile(r"(left|right).*|.*(?<!c)left|.*(?<!up)(?<!b)right")


def infer_flip_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Left and then right, for names such as left_eye, L_Eye, eyeL, LEye, lefteye or leye."""
    name_by_words = {_split_words(name): name for name in names}
    pairs: dict[str, str] = {}
    for words, name in name_by_words.items():
        for index, word in enumerate(words):
            candidates = (
                _RIGHT_BY_LEFT.get(word),
                word.replace("left", "right"),
                re.sub("^l", "r", word),
            )
            for candidate in candidates:
                other = name_by_words.get(
                    (*words[:index], candidate or word, *words[index + 1 :]), name
                )
                if other != name and not {name, other} & {*pairs, *pairs.values()}:
                    pairs[name] = other
    return list(pairs.items())


def find_unpaired_names(names: Sequence[str], pairs: Sequence[tuple[str, str]]) -> list[str]:
    """The names that state a side but are in none of `pairs`."""
    paired = {name for pair in pairs for name in pair}
    sides = {*_RIGHT_BY_LEFT, *_RIGHT_BY_LEFT.values()}
    return [
        name
        for name in names
        if name not in paired
        and any(word in sides or _SIDE_WORD.fullmatch(word) for word in _split_words(name))
    ]


def _split_words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))
