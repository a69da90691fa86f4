"""Answers from documents alone: each sentence is supported, or there is no answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from lovec.generation.draft import Draft
from lovec.generation.writer import Writer
from lovec.model import ConfidenceLM
from lovec.retrieval.events import Events, HandOver
from lovec.retrieval.excerpts import FROM_EXCERPT, Excerpt, answers, find_excerpt
from lovec.retrieval.lookup import Lookup
from lovec.scorers.base import needs_passages
from lovec.text.kinds import asks_yes_or_no, ends_in_small_talk
from lovec.text.prompts import Messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.statement import Passage, Statement

if TYPE_CHECKING:
    from lovec.retrieval.adaptive import AdaptiveRAG

DECLINE_MESSAGE = "I couldn't find the answer to that in the documents."

INSTRUCTION = (
    "State what the context says on this, in one sentence. If the context does not mention it, "
    'reply "The documents don\'t say."'
)

_CHAT_INSTRUCTION = "Reply in one short, friendly sentence."
_PLEASANTRY = Statement("I'm here to help.", 1.0, kind="no_claim")
_PASSAGES_OF_A_LATER_SEARCH = 2


def answer_or_decline(
    rag: AdaptiveRAG, messages: Messages, given: tuple[Passage, ...], decoding: Decoding
) -> tuple[Events, Answer]:
    """The loop of `grounded=True`, and the answer that it fills."""
    if ends_in_small_talk(messages):
        draft = Draft(rag.lm.model, rag.lm.scorer, _with_system(messages, _CHAT_INSTRUCTION))
        return _chat(rag, draft, decoding), draft.answer
    draft = Draft(rag.lm.model, rag.lm.scorer, messages, instruction=INSTRUCTION)
    return _answer(rag, draft, messages, given, decoding), draft.answer


def _with_system(messages: Messages, instruction: str) -> Messages:
    """The chat with an instruction at the end of its system message."""
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *rest]
    return [{"role": "system", "content": instruction}, *messages]


async def _answer(
    rag: AdaptiveRAG,
    draft: Draft,
    messages: Messages,
    given: tuple[Passage, ...],
    decoding: Decoding,
) -> Events:
    """Search, and show what the passages support; else decline or hand over."""
    answer, model = draft.answer, draft.model
    is_small = model.prompter.settings.has_probe and model.continues_answers
    draft.set_passages(given)
    async with aclosing(Writer(draft, decoding)) as writer:
        lookup = Lookup(rag, draft, writer)
        async for search in lookup.search_first():
            yield search
        if draft.passages:
            events = _with_help(lookup, decoding) if is_small else _supported(lookup)
            async with aclosing(events):
                async for event in events:
                    yield event
    if answer:
        return
    answer.suffix, fallback = "", rag.fallback
    if (
        isinstance(fallback, ConfidenceLM)
        and needs_passages(fallback.scorer)
        and not draft.passages
    ):
        fallback = None
    if fallback is None:
        answer.declined = True
        yield answer.add(Statement(rag.decline_message, 0.0, kind="refusal"))
    else:
        yield HandOver(fallback, messages, {"context": draft.passages, **dict(decoding)}, answer)


async def _supported(
    lookup: Lookup,
    excerpt: Excerpt | None = None,
    check: Callable[[str], Awaitable[bool]] | None = None,
) -> Events:
    """The first claim decides, since it is the answer: what follows a wrong one can't mend it."""
    draft, answer = lookup.draft, lookup.draft.answer
    lead_in: list[Statement] = []
    skipped: list[Statement] = []
    while True:
        async for search in lookup.next_sentence(_PASSAGES_OF_A_LATER_SEARCH):
            yield search
        if (statement := lookup.result) is None:
            return
        draft.accept(statement)
        passes = statement.confidence >= lookup.rag.threshold
        if passes and check and not answer and statement.kind == "claim":
            passes = await check(statement.text)
        if not answer and statement.kind == "no_claim":
            lead_in.append(statement)
        elif not answer and not (passes and statement.kind == "claim"):
            return
        elif passes or statement.kind == "no_claim":  # A refusal may go on to guess.
            for back, shown in enumerate([*lead_in, statement], start=-len(lead_in) - 1):
                lookup.mark_kept(-back)
                yield answer.add(excerpt.credit(shown) if excerpt else shown, skipped)
            lead_in, skipped = [], []
        else:
            skipped.append(statement)


async def _with_help(lookup: Lookup, decoding: Decoding) -> Events:
    """A small model's answer. The writer and the scorer see only an excerpt, if there is one."""
    whole, question = lookup.draft, await lookup.question()
    whole.reword(question)
    is_open = not asks_yes_or_no(question)  # Told to state the context, it botches the others.
    excerpt = await find_excerpt(whole)
    if excerpt is None:
        if is_open:
            async for event in _supported(lookup, check=partial(answers, whole.model, question)):
                yield event
        return
    chat = [*(m for m in whole.messages if m["role"] == "system"), whole.messages[-1]]
    for instruction in (FROM_EXCERPT, INSTRUCTION)[: 1 + is_open]:
        draft = Draft(whole.model, whole.scorer, chat, instruction=instruction)
        draft.answer = whole.answer
        draft.set_passages([Passage(excerpt.text)])
        async with aclosing(Writer(draft, decoding)) as writer:
            unaided = Lookup(lookup.rag, draft, writer, searches=False)
            async for event in _supported(unaided, excerpt):
                yield event
        if draft.answer:
            return


async def _chat(rag: AdaptiveRAG, draft: Draft, decoding: Decoding) -> Events:
    """A reply to a greeting. It ends where the model would go on to claim something."""
    draft.set_passages(())
    async with aclosing(Writer(draft, decoding)) as writer:
        while (statement := await writer.write()) is not None:
            if statement.kind != "no_claim":
                break
            draft.accept(statement)
            yield draft.answer.add(statement)
    if not draft.answer:
        draft.answer.suffix = ""
        yield draft.answer.add(_PLEASANTRY)
