"""`grounded=True`: search, write, check, and decline unless what is left answers the question."""

from contextlib import aclosing

from lovec.generation.writer import Writer
from lovec.model import ConfidenceLM
from lovec.retrieval.events import Events, HandOver, Streamer
from lovec.retrieval.lookup import Lookup
from lovec.scorers.base import needs_passages
from lovec.text.prompts import Messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.statement import Statement

INSTRUCTION = (
    "Give a short, complete answer from the context, in the language of the question. "
    "Don't explain how you found it. Say so if something asked is not there."
)
"""What the writer is told after the question."""

_DEFAULT_TOKENS = 512  # A how-to needs room for all its steps.
_CHAT_INSTRUCTION = "Reply in one short, friendly sentence."
_PLEASANTRY = Statement("I'm here to help.", 1.0, kind="no_claim")


async def answer_or_decline(
    lookup: Lookup, decoding: Decoding, fallback: Streamer | None, messages: Messages
) -> Events:
    """Fill the draft's answer with what the passages support. Nothing is shown before the end.

    Args:
        fallback: Who answers in place of a decline.
        messages: The chat as the caller gave it, for the fallback.
    """
    draft, answer = lookup.draft, lookup.draft.answer
    if not decoding.has_limit:
        values = {**dict(decoding), "max_new_tokens": _DEFAULT_TOKENS}
        decoding = Decoding.model_construct(decoding.model_fields_set, **values)
    draft.instruct(INSTRUCTION)
    draft.set_passages(lookup.given)
    async for search in lookup.search_first(decoding.max_new_tokens, may_fail=False):
        yield search
    if lookup.has_answer is None and not lookup.is_small_talk:
        lookup.has_answer = await lookup.is_answered()

    if lookup.is_small_talk:
        shown = await _small_talk(lookup, decoding)
    elif lookup.has_answer or decoding.tools:  # A tool may give what the passages lack.
        shown = await _supported(lookup, await _write(lookup, decoding))
    else:
        shown = Answer()

    if shown or answer.tool_calls or (decoding.wants_json and answer.suffix):
        answer.suffix = shown.suffix if shown else answer.suffix
        for statement in shown:
            yield answer.add(statement)
        lookup.mark_kept()
        return
    answer.suffix, answer.truncated, answer.nearest = "", False, list(draft.passages)
    only_checks = isinstance(fallback, ConfidenceLM) and needs_passages(fallback.scorer)
    if fallback is not None and (draft.passages or not only_checks):
        yield HandOver(fallback, messages, {"context": draft.passages, **decoding.given}, answer)
    else:
        answer.declined = True
        yield answer.add(Statement(lookup.options.decline_message, 0.0, kind="refusal"))


async def _write(lookup: Lookup, decoding: Decoding) -> Answer:
    """Return all that the model writes, with each sentence scored."""
    draft = lookup.draft
    async with aclosing(Writer(draft, decoding)) as writer:
        while (statement := await writer.write()) is not None:
            draft.accept(statement)
            lookup.record("No search: the answer is grounded.", draft=statement, result=statement)
    return Answer(draft.accepted, suffix=draft.answer.suffix)


async def _supported(lookup: Lookup, written: Answer) -> Answer:
    """Return the supported sentences, or none if they don't answer the question.

    A sentence that says what the documents lack is kept with them.
    """
    threshold = lookup.options.threshold
    for place, statement in enumerate(written):
        if statement.kind == "refusal":
            confidence = max(statement.confidence, threshold)
            written[place] = statement.model_copy(update={"confidence": confidence})
    kept = written.filter(threshold)
    claims = [statement.text for statement in kept if statement.kind == "claim"]
    is_whole = len(claims) == sum(statement.kind != "no_claim" for statement in written)
    return (
        kept if claims and (is_whole or await lookup.is_answered("\n".join(claims))) else Answer()
    )


async def _small_talk(lookup: Lookup, decoding: Decoding) -> Answer:
    """Return a reply to a greeting or thanks, without any claim that the model adds to it."""
    lookup.draft.instruct(_CHAT_INSTRUCTION)
    written = await _write(lookup, decoding)
    if not written:  # It may be a tool call, or JSON.
        return written
    first = written[0] if written[0].kind == "no_claim" else _PLEASANTRY
    return Answer([first, *(s for s in written[1:] if s.kind == "no_claim")])
