"""Fitting retrieved passages into a prompt."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest

from lovec.backends.view import MOST_CHARACTERS_PER_TOKEN
from lovec.generation.draft import Draft
from lovec.text.prompts import Prompter
from lovec.types.passage import Passage, to_passages

_MOST_MERGED = 6
"""The writer reads so many of two searches' results. More take time, and seldom add the answer."""

_SHORTEST_EXCERPT = 32
"""A passage is cut to fit only if so many tokens of it remain, or it is the best one."""


def add_passages(
    draft: Draft, given: Sequence[Passage], found: Sequence[Passage], budget: int, reserve: int
) -> tuple[Passage, ...]:
    """Put a search's results in the draft's prompt, and return those that are new there.

    The results come first in line for the budget, best first; then earlier ones, newest first.
    Those that stay keep their order, so that the start of the prompt is still in the KV cache.

    Args:
        draft: The answer under way.
        given: The caller's own passages. They always stay.
        found: The results, best first.
        budget: The most tokens of retrieved passages.
        reserve: The tokens of prose that the answer may still need.
    """
    prompter = draft.model.prompter
    earlier = list(draft.passages[len(given) :])
    layout = prompter.count_tokens(prompter.settings.context_template)
    free = draft.room() - layout + sum(_cost(prompter, passage.full_text) for passage in earlier)
    left = int(min(budget, free - min(2 * reserve, free / 2)))  # Tags take room too.

    chosen: list[Passage] = []
    for passage in [*found, *reversed(earlier)]:
        passage = next((old for old in earlier if _repeats(passage, old)), passage)
        if any(_repeats(passage, other) for other in [*given, *chosen]):
            continue
        if (part := _cut(prompter, passage, left)) is not passage:
            if passage in earlier or not part.text or (chosen and left < _SHORTEST_EXCERPT):
                continue
            passage = part
        chosen.append(passage)
        left -= _cost(prompter, passage.full_text)

    added = tuple(passage for passage in chosen if passage not in earlier)
    if added:
        draft.set_passages([*given, *(old for old in earlier if old in chosen), *added])
    return added


def foremost(shares: Mapping[Passage, float], part: float) -> tuple[Passage, ...]:
    """Return the passages whose share is at least this part of the largest."""
    return tuple(p for p, share in shares.items() if share >= part * max(shares.values()))


def merged(
    first: Sequence[Passage],
    second: Sequence[Passage],
    prompter: Prompter,
    budget: int,
    longest: int,
) -> tuple[Passage, ...]:
    """Return two searches' results in turns. One that both found comes once, at its best place.

    Args:
        budget: The most tokens that the second search may add.
        longest: The most of those for one result. The best new one is cut to that, so that it
            leaves the first search's results room in the prompt.
    """
    fitting, left = [], budget
    for passage in second:
        if not is_among(passage, first):
            if left == budget:
                passage = _cut(prompter, passage, longest)
            elif _cost(prompter, passage.full_text) > min(left, longest):
                continue
            left -= _cost(prompter, passage.full_text)
        fitting.append(passage)
    in_turns = to_passages(filter(None, chain(*zip_longest(first, fitting))))
    return in_turns[: max(_MOST_MERGED, len(first))]


def is_among(passage: Passage, results: Sequence[Passage]) -> bool:
    """Whether a passage is one of the results, or what was left of one when it was cut to fit."""
    return any(_repeats(result, passage) for result in results)


def _repeats(passage: Passage, other: Passage) -> bool:
    """Whether `other` is this passage, or what was left of it when it was cut to fit."""
    if other.metadata.get("lovec_truncated"):
        return passage.full_text.startswith(other.full_text)
    return passage.full_text.split() == other.full_text.split()


def _cost(prompter: Prompter, text: str) -> int:
    shown = prompter.escape(prompter.passage(text))
    return prompter.count_tokens(shown + prompter.settings.passage_separator) + 1


def _cut(prompter: Prompter, passage: Passage, tokens: int) -> Passage:
    """The passage itself if it fits in so many tokens, or else a marked copy of its start."""
    header = "\n".join([*passage.labels, ""])
    text = _start_of(prompter, passage.text, tokens - prompter.count_tokens(header))
    changes = {"text": text, "metadata": {**passage.metadata, "lovec_truncated": True}}
    return passage if text == passage.text else passage.model_copy(update=changes)


def _start_of(prompter: Prompter, text: str, tokens: int) -> str:
    """As much of `text` as fits in so many tokens, ending at a word where it has spaces."""
    head = text[: max(tokens, 0) * MOST_CHARACTERS_PER_TOKEN]
    if head == text and _cost(prompter, text) <= tokens:
        return text
    fits = bisect_right(range(1, len(head) + 1), tokens, key=lambda n: _cost(prompter, head[:n]))
    word_end = head.rfind(" ", fits // 2, fits + 1)
    return head[: word_end if word_end > 0 else fits].rstrip()
