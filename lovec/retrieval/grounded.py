"""Answers from documents alone: each sentence is supported, or there is no answer."""

from __future__ import annotations

from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from lovec.generation.draft import Draft
from lovec.generation.writer import Writer
from lovec.model import ConfidenceLM
from lovec.retrieval.events import Events, HandOver
from lovec.retrieval.lookup import PASSAGES_OF_A_LATER_SEARCH, Lookup
from lovec.retrieval.quoting import answer_from_facts
from lovec.scorers.base import needs_passages
from lovec.text.kinds import asks_broadly, ends_in_small_talk
from lovec.text.prompts import Messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Statement

if TYPE_CHECKING:
    from lovec.retrieval.adaptive import AdaptiveRAG

from lovec.retrieval.settings import DECLINE_MESSAGE as DECLINE_MESSAGE

INSTRUCTION = (
    "State what the context says on this, in one sentence. If the context does not mention it, "
    'reply "The documents don\'t say."'
)

_BROAD_INSTRUCTION = (
    "Answer with the facts, figures and steps in the context. If the context does not mention it, "
    'reply "The documents don\'t say."'
)
_CHAT_INSTRUCTION = "Reply in one short, friendly sentence."
_PLEASANTRY = Statement("I'm here to help.", 1.0, kind="no_claim")


def answer_or_decline(
    rag: AdaptiveRAG, messages: Messages, given: tuple[Passage, ...], decoding: Decoding
) -> tuple[Events, Answer]:
    """The loop of `grounded=True`, and the answer that it fills."""
    if ends_in_small_talk(messages):
        draft = Draft(rag.lm.model, rag.lm.scorer, _with_system(messages, _CHAT_INSTRUCTION))
        return _chat(rag, draft, decoding), draft.answer
    instruction = _BROAD_INSTRUCTION if asks_broadly(messages[-1]["content"]) else INSTRUCTION
    draft = Draft(rag.lm.model, rag.lm.scorer, messages, instruction=instruction)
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
    from lovec.scorers.finder import Finder  # It needs numpy, which `import lovec` must not load.

    answer, finder = draft.answer, getattr(draft.scorer, "finder", None)
    if not (isinstance(finder, Finder) and finder.model.backend is draft.model.backend):
        finder = None
    draft.set_passages(given)
    async with aclosing(Writer(draft, decoding)) as writer:
        lookup = Lookup(rag, draft, writer)
        async for search in lookup.search_first():
            yield search
        if draft.passages:
            written = partial(_supported, lookup)
            events = answer_from_facts(lookup, finder, decoding, written) if finder else written()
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


async def _supported(lookup: Lookup) -> Events:
    """The first claim decides, since it is the answer: what follows a wrong one can't mend it."""
    draft, answer = lookup.draft, lookup.draft.answer
    lead_in: list[Statement] = []
    skipped: list[Statement] = []
    while True:
        async for search in lookup.next_sentence(PASSAGES_OF_A_LATER_SEARCH):
            yield search
        if (statement := lookup.result) is None:
            return
        draft.accept(statement)
        passes = statement.confidence >= lookup.rag.threshold
        if not answer and statement.kind == "no_claim":
            lead_in.append(statement)
        elif not answer and not (passes and statement.kind == "claim"):
            return
        elif passes or statement.kind == "no_claim":  # A refusal may go on to guess.
            for back, shown in enumerate([*lead_in, statement], start=-len(lead_in) - 1):
                lookup.mark_kept(-back)
                yield answer.add(shown, skipped)
            lead_in, skipped = [], []
        else:
            skipped.append(statement)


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
