"""One step of a synthesizer, as a chat and passages instead of one filled-in template."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.prompts.chat_prompts import CHAT_TEXT_QA_PROMPT, CHAT_TREE_SUMMARIZE_PROMPT

from llama_index_lovec.messages import to_prompt
from llama_index_lovec.runs import Run
from llama_index_lovec.window import answer_tokens, context_window
from lovec import Answer, Passage
from lovec.frameworks.options import FrameworkOptions
from lovec.retrieval.instruction import INSTRUCTION

_SLOTS = ("context_str", "context_msg")
_START_OF_A_NODE = 200
_POINTER = "(It is in the user's last message.)"


def as_step(
    run: Run,
    options: FrameworkOptions,
    arguments: dict[str, Any],
    fill: Callable[..., list[ChatMessage]],
) -> tuple[list[ChatMessage], list[Passage]] | None:
    """Return a chat that ends with the bare query, and its passages; None if either is missing.

    Args:
        run: The synthesizer's call, with its nodes and earlier answers.
        options: The fields of the LLM.
        arguments: The values of the template's variables.
        fill: Gives the template's messages, with the values that it is passed in their place.
    """
    slot, query = (
        next((name for name in _SLOTS if name in arguments), None),
        arguments.get("query_str"),
    )
    if slot is None or not isinstance(query, str):
        return None
    chunk = arguments[slot] if isinstance(arguments[slot], str) else "\n".join(arguments[slot])
    passages = list(_excerpts(chunk, run.passages))
    earlier = list(run.answers or ())
    if passages:
        earlier = earlier[-1:] if "existing_answer" in arguments else []
        messages = fill(**{slot: _POINTER})
    else:  # The chunk is made of earlier answers, which are no evidence.
        earlier = [answer for answer in earlier if any(s.text in chunk for s in answer)]
        messages = fill()
    messages = _ending_with(query, messages)
    best = next((p for p in run.passages if p.text.strip()), run.passages[0])
    start = best.model_copy(update={"text": best.text[:_START_OF_A_NODE]})  # A scorer needs one.
    return messages, _with_quotes(options, messages, passages, earlier) or [start]


def _ending_with(query: str, messages: list[ChatMessage]) -> list[ChatMessage]:
    """Return a chat that ends with the bare query. The user's own template goes to the system."""
    *chat, asked = messages
    if asked.content == query:
        return messages
    stock = [
        template.format_messages(context_str=_POINTER, query_str=query)[-1].content
        for template in (CHAT_TEXT_QA_PROMPT, CHAT_TREE_SUMMARIZE_PROMPT)
    ]
    instructions = [m for m in chat if m.role == "system"] + (
        [] if asked.content in stock else [asked]
    )
    system = "\n\n".join(m.content for m in instructions if m.content)
    return [
        *([ChatMessage(system, role="system")] if system else []),
        *(m for m in chat if m.role != "system"),
        ChatMessage(query, role="user"),
    ]


def _excerpts(chunk: str, passages: Sequence[Passage]) -> Iterator[Passage]:
    """Yield the part of each passage that is in a chunk, which was cut from their joined text."""
    wanted, *texts = ("".join(text.split()) for text in (chunk, *(p.text for p in passages)))
    whole = [p for p, text in zip(passages, texts, strict=True) if text and text == wanted]
    if whole or (start := "".join(texts).find(wanted)) < 0:
        yield from whole[:1]
        return
    for passage, text in zip(passages, texts, strict=True):
        first, end = max(start, 0), min(start + len(wanted), len(text))
        if first < end:
            places = [i for i, character in enumerate(passage.text) if not character.isspace()]
            excerpt = passage.text[places[first] : places[end - 1] + 1]
            yield passage.model_copy(update={"text": excerpt})
        start -= len(text)


def _with_quotes(
    options: FrameworkOptions,
    messages: list[ChatMessage],
    passages: list[Passage],
    earlier: list[Answer],
) -> list[Passage]:
    """Return the passages, after as many quotes as fit from the evidence of earlier answers."""
    window, prompter = context_window(options)
    texts = [INSTRUCTION, *(passage.full_text for passage in (*options.context, *passages))]
    room = window - answer_tokens(options, window)
    room -= prompter.count_tokens(prompter.render(to_prompt(messages), texts))
    quotes, surest_first = [], sorted(chain(*earlier), key=lambda s: -s.confidence)
    for evidence in filter(None, (statement.evidence for statement in surest_first)):
        cost = prompter.count_tokens(evidence.quote + prompter.settings.passage_separator) + 1
        if cost <= room and not any(evidence.quote in text for text in texts):
            room -= cost
            texts.append(evidence.quote)
            quotes.append(evidence.passage.model_copy(update={"text": evidence.quote}))
    return [*quotes, *passages]
