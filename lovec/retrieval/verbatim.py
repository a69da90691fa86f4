"""Showing passages in their own words, in place of a small model's doubtful answer.

Such a model finds the right passage more often than it rewords it rightly.
"""

from collections.abc import Sequence
from contextlib import suppress

from lovec.errors import ModelLoadError
from lovec.retrieval.instruction import is_in_language_of
from lovec.retrieval.lookup import Lookup, joint_chance
from lovec.retrieval.passages import foremost, is_among
from lovec.scorers.base import Claim, Score
from lovec.text.segments import Segment, cut_text
from lovec.types.answer import Answer
from lovec.types.passage import NAME_KEYS, Passage
from lovec.types.statement import Evidence, Statement

_RUNNER_UP = 0.5
"""A second passage may be quoted if it gets this part of the attention that the first one gets."""

_SURE = 0.9
"""A claim under this gives way to a quotation. Chosen on dev questions."""

_MOST_CLAIMS = 4
"""An answer with more is mostly a copy, and may lose or mix steps as a quotation does not."""

_CAUTION = 4.25
"""What the odds that the passages answer are divided by, chosen on dev questions."""


def quotable(lookup: Lookup) -> tuple[Passage, ...]:
    """Return the one or two passages that could stand as the answer, if there are any.

    They are those that the writer attends to most. They must be whole, in the question's language,
    and within the token limit, and the caller must not have asked for a reply of a special form.
    """
    draft, shares, decoding = lookup.draft, lookup.shares, lookup.decoding
    is_all_found = all(is_among(passage, [*shares]) for passage in draft.passages)
    if decoding.stop or decoding.wants_json or not is_all_found:
        return ()
    passages, left = [], decoding.max_new_tokens
    for passage in foremost(shares, _RUNNER_UP)[:2]:
        left -= draft.model.prompter.count_tokens(passage.full_text)
        is_whole = passage in draft.passages and not passage.metadata.get("lovec_truncated")
        if left < 0 or not is_whole or not is_in_language_of(draft.claim.question, passage.text):
            break
        passages.append(passage)
    return tuple(passages)


def is_no_better(lookup: Lookup, passages: Sequence[Passage], written: Sequence[Statement]) -> bool:
    """Whether the writer's sentences should give way to a quotation of the `quotable` passages.

    They should if they are unsure, or a long copy of what it would show. So too if they begin with
    a passage that neither attention nor the search put first: a copy of the wrong one is well
    supported. They stay if one says what the documents lack.
    """
    claims = [statement for statement in written if statement.kind == "claim"]
    if not (passages and claims) or any(statement.kind == "refusal" for statement in written):
        return False
    is_unsure = any(claim.confidence < max(_SURE, lookup.options.threshold) for claim in claims)
    sources = [claim.evidence.passage for claim in claims if claim.evidence]
    is_astray = any(not is_among(p, [passages[0], *lookup.results[:1]]) for p in sources[:1])
    is_copy = all(p in passages and _file(p) == _file(passages[0]) for p in sources)
    return is_unsure or is_astray or (is_copy and len(claims) > _MOST_CLAIMS)


async def quoted(lookup: Lookup, passages: tuple[Passage, ...]) -> Answer:
    """Return a quotation of the passages, or nothing if they are unlikely to answer.

    Two files may give rival answers, such as two clients' terms, so only the likelier is quoted.
    """
    draft = lookup.draft
    is_one_file = len(set(map(_file, passages))) == 1
    rivals = [_in_order(passages)] if is_one_file else [(passage,) for passage in passages]
    confidences = {rival: await _confidence(lookup, rival) for rival in rivals}
    best, confidence = max(confidences.items(), key=lambda pair: pair[1])
    lookup.record(
        f"The model's words are set aside. A quotation has a confidence of {confidence:.2f}."
    )
    draft.answer.finish_reason, draft.answer.truncated = "stop", False
    if confidence < lookup.options.threshold:
        return Answer()
    answer, layout = Answer(), ""

    def add(segment: Segment, evidence: Evidence, *, is_claim: bool) -> None:
        score = Score(confidence, evidence=evidence, kind="claim" if is_claim else "no_claim")
        answer.add(score.statement(segment.text, prefix=segment.prefix, sources=draft.passages))

    for passage in best:
        lead, label = f"{layout}\n\n" if answer else "", _label(passage)
        segments, layout = cut_text(("\n\n" if label else lead) + passage.text)
        quotes = [Evidence(quote=segment.text, passage=passage) for segment in segments]
        if label and quotes:
            add(Segment(lead, label), quotes[0], is_claim=False)
        for segment, evidence in zip(segments, quotes, strict=True):
            add(segment, evidence, is_claim=not segment.text.startswith("#"))
    answer.suffix = layout.rstrip()  # Such as a listing's closing brace.
    return answer


def _file(passage: Passage) -> object:
    """What the passages of one file share, and those of others don't."""
    names = tuple(str(passage.metadata.get(key, "")) for key in (*NAME_KEYS, "file_path"))
    return names if any(names) else passage


def _in_order(passages: tuple[Passage, ...]) -> tuple[Passage, ...]:
    """A file's passages, turned round if by `FolderRetriever`'s ids the first follows the last."""
    first, last = ((passage.id or "").rpartition("#")[2] for passage in (passages[0], passages[-1]))
    return passages[::-1] if last.isdecimal() and first == str(int(last) + 1) else passages


def _label(passage: Passage) -> str:
    """The lines of metadata that say where a passage is from. The rest is not for readers."""
    shown = (*NAME_KEYS, "page")
    return "\n".join(line for line in passage.labels if line.partition(": ")[0] in shown)


async def _confidence(lookup: Lookup, passages: tuple[Passage, ...]) -> float:
    """The chance that a quotation answers. That it is supported says nothing: it always is.

    The model's head and the encoder's err in different places, so their odds are averaged.
    """
    from lovec.retrieval import heads  # `import lovec` must not load numpy.

    own = other = await lookup.chance_of_answer(*passages, what="quoted passages")
    with suppress(ModelLoadError):
        claim = Claim("", lookup.draft.claim.messages, passages)
        (other,) = await heads.weigh(None, claim, "answers")
    return joint_chance(own, other, power=0.5, caution=_CAUTION)
