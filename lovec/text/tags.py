"""The tag that follows a sentence: ` <confidence> 7 </confidence>`."""

import re
from collections.abc import Sequence

SCORES = range(11)
OPEN = "<confidence>"
CLOSE = "</confidence>"

SCORE_PREFIX = f" {OPEN} "
"""What stands between a sentence and its score."""

SCORE_ENDINGS = tuple(f"{score} {CLOSE}" for score in SCORES)
"""The 11 ways to finish a tag."""

_MARKER = re.compile(r"<(\s{0,3}/?\s{0,3}confidence\b)([^<>]{0,20}>)?", re.IGNORECASE)


def format_tag(score: int) -> str:
    """The tag for a score, with the space that parts it from its sentence."""
    return SCORE_PREFIX + SCORE_ENDINGS[score]


def mean_score(distribution: Sequence[float]) -> float:
    """The mean of the 11 scores' probabilities, on a scale from 0 to 1."""
    return min(1.0, sum(score * distribution[score] for score in SCORES) / 10)


def escape_tags(text: str) -> str:
    """Swap the brackets of anything like a tag for look-alikes, so a model reads it as prose."""
    return _MARKER.sub(lambda m: f"‹{m[1]}{(m[2] or '').replace('>', '›')}", text)
