"""Which questions a benchmark asks."""

import random
from collections.abc import Sequence

from lovec.errors import InputError
from lovec.rated import RatedAnswer


def sample_questions(rows: Sequence[RatedAnswer], count: int) -> list[RatedAnswer]:
    """The same random closed-book, in-domain rows on every run, one for each entity."""
    usable = {
        row.entity or row.question: row for row in rows if not row.context and row.source != "bios"
    }
    if not 0 < count <= len(usable):
        raise InputError(f"Can't pick {count} questions: the split has {len(usable)}.")
    return random.Random(0).sample(list(usable.values()), len(usable))[:count]
