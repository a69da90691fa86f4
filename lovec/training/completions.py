"""Reading a rollout strictly, as a reward must: which text has a tag, and which has none."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from lovec.text.quotes import stems
from lovec.text.scanner import TagEnded, TagScanner
from lovec.text.sentences import split_sentences
from lovec.text.tags import CLOSE
from lovec.text.thoughts import WasThought

Completion: TypeAlias = str | Sequence[Mapping[str, str]]
"""A rollout as TRL passes it: text, or chat messages."""

_SAME_WORDS = 0.8
_BEGUN_TAG = re.compile(r"<(?:confidence> ?\d{0,2} ?<?/?)?[a-z]*\Z")


def tagged_stretches(completion: Completion) -> tuple[list[tuple[str, int | None]], str]:
    """The text before each tag, with its score or None for a bad tag; and the untagged tail."""
    stretches: list[tuple[str, int | None]] = []
    scanner, prose = TagScanner(), ""
    text = completion if isinstance(completion, str) else completion[-1]["content"]
    for event in (*scanner.feed(text), *scanner.finish(cut_off=False)):
        if isinstance(event, str):
            prose += event
        elif isinstance(event, TagEnded):
            stretches.append((prose.strip(), event.score))
            prose = ""
        elif isinstance(event, WasThought):
            stretches, prose = [], ""
    return stretches, prose.strip()


def earning_sentences(completion: Completion) -> tuple[list[tuple[str, int]], int]:
    """The (sentence, score) that can earn a reward, and the count of all sentences and stray tags.

    A tag covers the one sentence before it. A sentence that takes nearly all of its content words
    from an earlier one is a repeat, and earns nothing.
    """
    stretches, tail = tagged_stretches(completion)
    earning: list[tuple[str, int]] = []
    said: list[set[str]] = [set()]
    count = len(split_sentences(tail))
    for text, score in stretches:
        spans = split_sentences(text)
        count += max(len(spans), 1)
        if spans and score is not None:
            sentence = text[slice(*spans[-1])]
            words = set(stems(sentence))
            if all(len(words & earlier) < _SAME_WORDS * len(words) for earlier in said):
                earning.append((sentence, score))
            said.append(words)
    return earning, count


def without_last_sentence(text: str) -> str:
    """A rollout that the token limit cut off, without the sentence or tag that was under way."""
    done = text.rfind(CLOSE) + len(CLOSE) if CLOSE in text else 0
    spans = split_sentences(_BEGUN_TAG.sub("", text[done:]))
    return text[: done + (spans[-1][0] if spans else 0)]
