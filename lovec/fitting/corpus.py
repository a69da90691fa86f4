"""The data that comes with lovec, and a fair part of it that fits a budget of tokens."""

import random
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lovec.data.bundled import bundled_path
from lovec.errors import InputError
from lovec.fitting.examples import Example
from lovec.types.rated import to_rated
from lovec.types.records import read_lines

MOST_SENTENCES = 8000
"""The limit on a user's sentences. A fit's memory grows with the square of their number."""

_INSTRUCTION = (
    "Answer briefly from the context, with any steps and commands that are needed. If the context "
    "lacks part of the answer, say which part."
)
"""What a writer that answers from documents is told. A probe must work with it and without."""

_TEMPLATE_TOKENS = 12
"""About what a chat template adds to a prompt, after the start that all prompts share."""


class Source(NamedTuple):
    """Rated answers of one sort.

    Attributes:
        share: Its part of a budget, relative to the other sources'.
        weight: How much each of its sentences counts in the fit.
        natural: Whether these are a model's real answers, and not text with planted errors.
        easy: Whether most of its errors are plain to see.
    """

    name: str
    examples: Sequence[Example]
    share: float = 1.0
    weight: float = 1.0
    natural: bool = False
    easy: bool = False


TWINS = "twins"
GROUNDED_TWINS = "twins with passages"
USERS = "your ratings"


def bundled_sources() -> list[Source]:
    """Return the train and dev rows of the package's data."""
    return [
        Source(TWINS, _read("twins"), 32),
        Source("short twins", _read("twins_short"), 15, easy=True),
        Source("myths and denials", _read("twins_myths"), 5, easy=True),
        Source(GROUNDED_TWINS, _instructed(_read("twins_with_context"), every=2), 17),
        Source("support answers", _instructed(_read("twins_support"), every=2), 10, weight=2),
        Source("twins of common faults", _instructed(_read("twins_faults"), every=8), 10),
        Source("refusals and greetings", _instructed(_read("kinds"), every=2), 6),
        Source("SmolLM3's answers", _read("varied_answers"), 22, natural=True),
    ]


def user_source(files: Sequence[str | Path]) -> Source:
    """Return the train and dev rows of a user's ratings files."""
    examples: list[Example] = []
    for file in files:
        rows = [row for row in read_lines(file, Example) if row.split != "test"]
        if not to_rated(rows):
            raise InputError(f"{file} has no rated sentence outside the split 'test'.")
        examples += rows
    if (count := sum(len(example.sentences) for example in examples)) > MOST_SENTENCES:
        raise InputError(
            f"A fit takes {MOST_SENTENCES:,} of your sentences at most, not {count:,}."
        )
    return Source(USERS, examples, weight=2, natural=True)


def _read(name: str) -> list[Example]:
    rows = read_lines(bundled_path(f"data/{name}.jsonl"), Example)
    return [row for row in rows if row.split != "test"]


def _instructed(examples: list[Example], every: int) -> list[Example]:
    """Give one in `every` of the answers from passages the instruction of grounded answers."""
    return [
        example.model_copy(update={"instruction": _INSTRUCTION})
        if example.context and zlib.crc32(example.question.encode()) % every == 0
        else example
        for example in examples
    ]


def within_budget(
    sources: Sequence[Source], budget: int, count: Callable[[str], int], cue: str
) -> list[Source]:
    """Return a seeded choice of whole groups from each source. A larger budget only adds to it.

    Args:
        budget: About how many tokens the model may read.
        count: Counts the tokens of a text.
        cue: The words that are read after each sentence.
    """

    def cost(group: list[Example]) -> int:
        prompts = {(example.question, example.context or "") for example in group}
        read = sum(count(question) + count(context) for question, context in prompts)
        answers = sum(count(e.answer) + count(cue) * len(e.sentences) for e in group)
        return read + _TEMPLATE_TOKENS * len(prompts) + answers

    chosen, shares = [], sum(source.share for source in sources)
    for source in sources:
        groups: dict[int, list[Example]] = {}
        for example in source.examples:
            groups.setdefault(example.group, []).append(example)
        left, taken = budget * source.share / shares, []
        for group in random.Random(0).sample(list(groups.values()), len(groups)):
            if left <= 0:
                break
            left -= cost(group)
            taken += group
        chosen.append(source._replace(examples=taken))
    return chosen
