"""Showing passages in their own words, in place of a small model's doubtful answer.

Such a model finds the right passage more often than it rewords it rightly.
"""

from contextlib import suppress
from math import sqrt

from lovec.errors import ModelLoadError
from lovec.retrieval.instruction import instruction_for
from lovec.retrieval.lookup import Lookup
from lovec.retrieval.passages import foremost
from lovec.scorers.base import Claim, Score
from lovec.text.segments import cut_text
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Evidence

_RUNNER_UP = 0.6
"""A second passage is shown if it gets this part of the attention that the first one gets."""

_CAUTION = 1.25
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
        left -= draft.model.prompter.count_tokens(passage.text)
        is_whole = passage in draft.passages and not passage.metadata.get("lovec_truncated")
        if left < 0 or not is_whole or instruction_for(passage.text) != draft.claim.instruction:
            break
        passages.append(passage)
    return tuple(passages)


async def quoted(lookup: Lookup, passages: tuple[Passage, ...]) -> Answer:
    """Return the passages' sentences as an answer, or none if they are unlikely to answer."""
    answer, draft, confidence = Answer(), lookup.draft, await _confidence(lookup, passages)
    lookup.record(f"The model is unsure. A quotation has a confidence of {confidence:.2f}.")
    draft.answer.finish_reason, draft.answer.truncated = "stop", False
    for passage in passages if confidence >= lookup.options.threshold else ():
        for segment in cut_text(f"\n\n{passage.text}" if answer else passage.text)[0]:
            evidence = Evidence(quote=segment.text, passage=passage)
            score = Score(
                confidence, (), evidence, "no_claim" if segment.text[0] == "#" else "claim"
            )
            answer.add(score.statement(segment.text, prefix=segment.prefix, sources=draft.passages))
    return answer


async def _confidence(lookup: Lookup, passages: tuple[Passage, ...]) -> float:
    """The chance that a quotation answers. That it is supported says nothing: it always is.

    The model's head and the encoder's err in different places, so their odds are averaged.
    """
    from lovec.retrieval import heads  # `import lovec` must not load numpy.

    own = other = lookup.chance
    with suppress(ModelLoadError):
        (other,) = await heads.weigh(
            None, Claim("", lookup.draft.claim.messages, passages), "answers"
        )
    right, wrong = sqrt(own * other), _CAUTION * sqrt((1 - own) * (1 - other))
    return right and right / (right + wrong)
