"""Which questions a benchmark asks."""

import random
from collections.abc import Sequence
from typing import TypeVar

from lovec.data.questions import Question
from lovec.errors import InputError
from lovec.types.rated import RatedAnswer

Row = TypeVar("Row", Question, RatedAnswer)

GROUPS = ("closed-book", "bios", "context", "wrong-context")


def group_of(row: Question | RatedAnswer) -> str:
    """Rows with a passage, and FActScore's people, who are out of domain, are reported apart."""
    rated = row.rated if isinstance(row, Question) else row
    if row.context:
        return "wrong-context" if rated and rated.context_relevant is False else "context"
    return "bios" if row.source == "bios" else "closed-book"


def pick(rows: Sequence[Row], count: int) -> list[Row]:
    """Up to `count` random rows, one for each entity. They are the same on every run."""
    unique = list({row.entity or row.question: row for row in rows}.values())
    return random.Random(0).sample(unique, len(unique))[:count]


def sample_questions(rows: Sequence[RatedAnswer], count: int) -> list[RatedAnswer]:
    """`pick` from the closed-book rows, which must have so many."""
    usable = pick([row for row in rows if group_of(row) == "closed-book"], len(rows))
    if not 0 < count <= len(usable):
        raise InputError(f"Can't pick {count} questions: the split has {len(usable)}.")
    return usable[:count]
