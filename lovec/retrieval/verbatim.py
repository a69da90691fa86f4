"""Showing passages in their own words, in place of a small model's doubtful answer.

Such a model finds the right passage more often than it rewords it rightly.
"""

from collections.abc import Iterator
from contextlib import suppress
from math import sqrt

from lovec.errors import ModelLoadError
from lovec.retrieval.instruction import instruction_for
from lovec.retrieval.lookup import Lookup
from lovec.retrieval.passages import foremost
from lovec.scorers.base import Claim, Score
from lovec.text.segments import Segment, cut_text
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Evidence, Kind

_RUNNER_UP = 0.6
"""A second passage may be quoted if it gets this part of the attention that the first one gets."""

_CAUTION = 1.5
"""What the odds that the passages answer are divided by, chosen on dev questions."""


def quotable(lookup: Lookup, decoding: Decoding) -> tuple[Passage, ...]:
    """Return the one or two passages that could stand as the answer, if there are any.

    They are those that the writer attends to most. They must be whole, in the question's language,
    and within the token limit, and the caller must not have asked for a reply of a special form.
    """
    draft, shares = lookup.draft, lookup.shares
    if decoding.stop or decoding.wants_json or not shares.keys() >= set(draft.passages):
        return ()
    passages, left = [], decoding.max_new_tokens
    for passage in foremost(shares, _RUNNER_UP)[:2]:
        left -= draft.model.prompter.count_tokens(passage.full_text)
        is_whole = passage in draft.passages and not passage.metadata.get("lovec_truncated")
        if left < 0 or not is_whole or instruction_for(passage.text) != draft.claim.instruction:
            break
        passages.append(passage)
    return tuple(passages)


async def quoted(lookup: Lookup, passages: tuple[Passage, ...]) -> Answer:
    """Return a quotation of the passages, or nothing if they are unlikely to answer.

    Two files may give rival answers, such as two clients' terms, so only the likelier is quoted.
    """
    draft = lookup.draft
    is_one_file = len({passage.name or passage for passage in passages}) == 1
    rivals = [passages] if is_one_file else [(passage,) for passage in passages]
    confidences = {rival: await _confidence(lookup, rival) for rival in rivals}
    best, confidence = max(confidences.items(), key=lambda pair: pair[1])
    lookup.record(f"The model is unsure. A quotation has a confidence of {confidence:.2f}.")
    draft.answer.finish_reason, draft.answer.truncated = "stop", False
    answer = Answer()
    for passage in best if confidence >= lookup.options.threshold else ():
        lead = "\n\n" if answer else ""
        for segment, quote, kind in _parts(passage, lookup.excerpts.get(passage), lead):
            score = Score(confidence, evidence=Evidence(quote=quote, passage=passage), kind=kind)
            answer.add(score.statement(segment.text, prefix=segment.prefix, sources=draft.passages))
    return answer


def _parts(passage: Passage, excerpt: str | None, lead: str) -> Iterator[tuple[Segment, str, Kind]]:
    """A passage's metadata as a model sees it, then its sentences; each with its quote and kind."""
    label = passage.full_text.removesuffix(passage.text).strip()
    segments, _ = cut_text(("\n\n" if label else lead) + (excerpt or passage.text))
    if label and segments:
        yield Segment(lead, label), segments[0].text, "no_claim"
    for segment in segments:
        yield segment, segment.text, "no_claim" if segment.text.startswith("#") else "claim"


async def _confidence(lookup: Lookup, passages: tuple[Passage, ...]) -> float:
    """The chance that a quotation answers. That it is supported says nothing: it always is.

    The model's head and the encoder's err in different places, so their odds are averaged.
    """
    from lovec.retrieval import heads  # `import lovec` must not load numpy.

    own = other = await lookup.chance_of_answer(*passages, what="quoted passages")
    with suppress(ModelLoadError):
        claim = Claim("", lookup.draft.claim.messages, passages)
        (other,) = await heads.weigh(None, claim, "answers")
    right, wrong = sqrt(own * other), _CAUTION * sqrt((1 - own) * (1 - other))
    return right and right / (right + wrong)
