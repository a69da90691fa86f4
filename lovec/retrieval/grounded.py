"""`grounded=True`: search, write, check, and decline unless what is left answers the question."""

import re
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from statistics import fmean

from lovec import runtime
from lovec.generation.draft import Draft
from lovec.generation.writer import Writer
from lovec.model import ConfidenceLM
from lovec.retrieval.events import Events, Fallback, HandOver
from lovec.retrieval.instruction import IN_OWN_WORDS, INSTRUCTION, SENTENCES, instruction_for
from lovec.retrieval.lookup import LIKELY, Lookup, joint_chance
from lovec.retrieval.quoting import requoted
from lovec.retrieval.verbatim import is_no_better, quotable, quoted
from lovec.scorers.base import needs_passages
from lovec.text.prompts import QUESTION_LABEL, Messages
from lovec.text.quotes import terms
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, opening_heading
from lovec.types.statement import Statement

_CAUTION = 10
"""What the odds of a whole answer are divided by, chosen on dev questions."""

_BULLET = re.compile(r"^[ \t]*[-*•] ", re.MULTILINE)
_DEFAULT_TOKENS = 512  # A how-to needs room for all its steps.
_CHAT_INSTRUCTION = "Reply in one short, friendly sentence."
_PLEASANTRY = Statement("I'm here to help.", 1.0, kind="no_claim")


async def answer_or_decline(
    lookup: Lookup, fallback: Fallback | None, messages: Messages
) -> Events:
    """Fill the draft's answer with what the passages support. Nothing is shown before the end.

    Args:
        fallback: Who answers in place of a decline.
        messages: The chat as the caller gave it, for the fallback.
    """
    draft, answer, decoding = lookup.draft, lookup.draft.answer, lookup.decoding
    if not decoding.has_limit:
        values = {**dict(decoding), "max_new_tokens": _DEFAULT_TOKENS}
        lookup.decoding = decoding = Decoding.model_construct(decoding.model_fields_set, **values)
    draft.instruct(await runtime.in_thread(instruction_for, draft.claim.question))
    draft.set_passages(lookup.given)
    async for search in lookup.search_first(decoding.max_new_tokens, may_fail=False):
        yield search
    if not (answer.searches or lookup.is_small_talk):
        lookup.chance = await lookup.chance_of_answer()

    shown = Answer()
    if lookup.is_small_talk:
        shown = await _small_talk(lookup)
    elif lookup.chance >= LIKELY or decoding.tools:  # A tool may give what the passages lack.
        shown = await _answer(lookup)

    if shown or answer.tool_calls or (decoding.wants_json and answer.suffix):
        answer.suffix = shown.suffix if shown else answer.suffix
        for statement in shown:
            yield answer.add(statement)
        lookup.mark_kept()
        return
    shown = Answer([Statement(lookup.options.decline_message, 0.0, kind="refusal")], declined=True)
    only_checks = isinstance(fallback, ConfidenceLM) and needs_passages(fallback.scorer)
    if fallback is not None and (draft.passages or not only_checks):
        arguments = {"prompt": messages, "context": draft.passages, **decoding.given}
        yield (request := HandOver(fallback, arguments))
        shown, request.written.handed_over = request.written, True
    records = {"usage": answer.usage + shown.usage, "trace": answer.trace + shown.trace}
    nearest = [*lookup.given, *lookup.shares] if lookup.shares else list(draft.passages)
    finish = shown.finish_reason or answer.finish_reason
    vars(answer).update(vars(shown), **records, finish_reason=finish, nearest=nearest)
    for statement in shown:
        yield answer.add(statement)


async def _answer(lookup: Lookup) -> Answer:
    """Return the model's supported sentences, or else the passages in their own words, or none."""
    passages = await runtime.in_thread(quotable, lookup)
    gives_way = partial(is_no_better, lookup, passages)
    written = await _write(lookup, gives_way)
    if gives_way(written):
        return await quoted(lookup, passages)
    kept = await _supported(lookup, written)
    kept[:] = [await runtime.in_thread(requoted, s, lookup.draft.claim.question) for s in kept]
    return kept


async def _write(
    lookup: Lookup, stops: Callable[[Sequence[Statement]], bool] | None = None
) -> Answer:
    """Return the model's scored sentences, until `stops` says so. It may not copy its prompt."""
    draft = lookup.draft
    async with aclosing(Writer(draft, lookup.decoding)) as writer:
        while (statement := await writer.write()) is not None:
            if is_echo := _repeats_request(statement.text, draft):  # Scorers pass these.
                statement = statement.model_copy(update={"confidence": 0.0, "kind": "claim"})
            draft.accept(statement)
            is_echo = is_echo or _is_label(statement.text, draft.passages)
            if is_echo and INSTRUCTION in draft.claim.instruction:
                lookup.record("The model copied its prompt, and is asked for its own words.")
                draft.instruct(draft.claim.instruction.replace(INSTRUCTION, IN_OWN_WORDS))
                draft.take_back()
                await writer.rewind()
            elif stops and stops(draft.accepted):
                break
    for statement in draft.accepted:
        lookup.record("No search: the answer is grounded.", draft=statement, result=statement)
    return Answer(draft.accepted, suffix=draft.answer.suffix)


def _repeats_request(text: str, draft: Draft) -> bool:
    """Whether a draft's next sentence copies an instruction, or the question under its label."""
    asked, said = "".join(f"{QUESTION_LABEL}{draft.claim.question}".split()), [text]
    for statement in reversed(draft.accepted):  # The copy may have begun in an earlier sentence.
        said.append(f"{statement.text} {said[-1]}")
    is_question = any(asked.startswith("".join(copy.split())) for copy in said)
    return is_question or any(sentence in text for sentence in SENTENCES)


def _is_label(text: str, passages: Sequence[Passage]) -> bool:
    """Whether a text is a line of a passage's metadata, or its first heading."""
    return any(text in (*passage.labels, opening_heading(passage.text)) for passage in passages)


async def _supported(lookup: Lookup, written: Answer) -> Answer:
    """Return the supported sentences, or none if they are unlikely to answer the question.

    A sentence that says what the documents lack is kept with them. A copy of the question is not.
    """
    threshold = lookup.options.threshold
    for place, statement in enumerate(written):
        if statement.kind == "refusal" and statement.confidence < threshold:
            written[place] = statement.model_copy(update={"confidence": threshold})
        elif statement.text == lookup.draft.claim.question.strip():
            written[place] = statement.model_copy(update={"confidence": 0.0, "kind": "no_claim"})
        elif place and statement.confidence < threshold and _is_excerpt(written[: place + 1]):
            sure = max(statement.confidence, *(s.confidence for s in written[:place]))
            written[place] = statement.model_copy(update={"confidence": sure, "spans": ()})
    kept = written.filter(threshold)
    claims = [statement for statement in kept if statement.kind == "claim"]
    # The chance that the passages answer says little of what a tool gave.
    if not claims or not (lookup.decoding.tools or _holds_as_a_whole(lookup, written)):
        return Answer()
    is_whole = len(claims) == sum(statement.kind != "no_claim" for statement in written)
    if is_whole and not _is_copy(claims[0]):  # The head would take a bare "Yes." for no answer.
        return kept
    # A copy may leave its subject to the title and heading, so those stay with it.
    source = claims[0].evidence.passage if claims[0].evidence else Passage("")
    left = source.model_copy(update={"text": "\n".join(claim.text for claim in claims)})
    chance = await lookup.chance_of_answer(left, what="supported sentences")
    return kept if chance >= LIKELY else Answer()


def _is_excerpt(statements: Sequence[Statement]) -> bool:
    """Whether the sentences are one unbroken stretch of a passage, but for the layout.

    A scorer may doubt the last all the same: a list's item or a command says little by itself.
    """
    said = _without_layout("\n".join(statement.text for statement in statements))
    return any(said in _without_layout(passage.text) for passage in statements[-1].sources)


def _without_layout(text: str) -> str:
    return " ".join(["", *_BULLET.sub("", text).split(), ""])


def _is_copy(statement: Statement) -> bool:
    """Whether a sentence has just its quote's words. It is then supported, whatever was asked."""
    evidence = statement.evidence
    return evidence is not None and terms(statement.text) == terms(evidence.quote)


def _holds_as_a_whole(lookup: Lookup, written: Answer) -> bool:
    """Whether the odds that the passages answer, times those of the average claim, are enough.

    A wrong answer's sentences often pass one by one, but narrowly, and from passages that may not
    answer.
    """
    mean = fmean(statement.confidence for statement in written if statement.kind == "claim")
    whole = joint_chance(lookup.chance, mean, caution=_CAUTION)
    lookup.record(f"As a whole, the answer has a confidence of {whole:.2f}.")
    return whole >= lookup.options.threshold


async def _small_talk(lookup: Lookup) -> Answer:
    """Return a reply to a greeting or thanks, without any claim that the model adds to it."""
    lookup.draft.instruct(_CHAT_INSTRUCTION)
    written = await _write(lookup)
    if not written:  # It may be a tool call, or JSON.
        return written
    first = written[0] if written[0].kind == "no_claim" else _PLEASANTRY
    return Answer([first, *(s for s in written[1:] if s.kind == "no_claim")])
