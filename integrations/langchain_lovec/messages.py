"""Conversions between LangChain's messages and documents and lovec's types."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    Citation,
    ContentBlock,
    NonStandardAnnotation,
    TextContentBlock,
    convert_to_openai_messages,
)
from langchain_core.messages.block_translators import register_translator
from pydantic import TypeAdapter, ValidationError

from lovec import Answer, InputError, Statement
from lovec.errors import describe
from lovec.text.prompts import Messages
from lovec.types.passage import to_passages

__all__ = ["message_fields", "to_answer", "to_message", "to_passages", "to_prompt"]

PROVIDER = "lovec"

_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
_ARGUMENTS = TypeAdapter(dict[str, Any])
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use")


def to_prompt(messages: Sequence[BaseMessage]) -> Messages:
    """The roles, text and tool calls. Thoughts are skipped; all else is refused, not dropped."""
    prompt = []
    for message in messages:
        if others := set(map(_kind, message.content_blocks)) - {"text", *_THOUGHTS, *_CALLS}:
            raise InputError(f"ChatLoVeC reads only text, not {', '.join(sorted(others))}.")
        turn = convert_to_openai_messages(message.model_copy(update={"content": str(message.text)}))
        prompt.append({**turn, "role": "system" if turn["role"] == "developer" else turn["role"]})
    return prompt


def _kind(block: Any) -> str:
    """A block's type; for one that LangChain does not know, the provider's own."""
    return str((block["value"] if block["type"] == "non_standard" else block).get("type"))


def to_message(answer: Answer, model_name: str, **fields: Any) -> AIMessage:
    """The message that the chunks of a stream add up to."""
    scores = {"statements": [statement.to_dict() for statement in answer]} if answer else {}
    fields = {**message_fields(answer, model_name), "additional_kwargs": scores, **fields}
    return AIMessage(answer.text, **fields)


def message_fields(answer: Answer, model_name: str) -> dict[str, Any]:
    """What an `AIMessage` and the last chunk of a stream both hold."""
    usage, reason = answer.usage, "tool_calls" if answer.tool_calls else "stop"
    return {
        **_tool_calls(answer),
        "response_metadata": {
            **answer.to_metadata(),
            "model_name": model_name,
            "model_provider": PROVIDER,
            "finish_reason": "length" if answer.truncated else reason,
        },
        "usage_metadata": {
            **usage.model_dump(),
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def _tool_calls(answer: Answer) -> dict[str, Any]:
    """A call whose arguments are no JSON object is an invalid one."""
    calls: dict[str, Any] = {"tool_calls": [], "invalid_tool_calls": []}
    for call in answer.tool_calls:
        named, text = (
            {"id": call["id"], "name": call["function"]["name"]},
            call["function"]["arguments"],
        )
        try:
            calls["tool_calls"].append({**named, "args": _ARGUMENTS.validate_json(text or "{}")})
        except ValidationError as error:
            calls["invalid_tool_calls"].append({**named, "args": text, "error": describe(error)})
    return calls


def to_answer(message: BaseMessage) -> Answer:
    """The answer that a `ChatLoVeC` message carries."""
    if not isinstance(message, BaseMessage) or "statements" not in message.response_metadata:
        raise InputError(
            "The input has no scored statements. It must be a message of ChatLoVeC or "
            "ConfidenceCheck."
        )
    usage = message.usage_metadata if isinstance(message, AIMessage) else None
    return Answer.from_dict({**message.response_metadata, "usage": usage or {}})


def _annotated(message: AIMessage) -> list[ContentBlock]:
    """`content_blocks`: the text, with a confidence and citations for each sentence."""
    stored = message.response_metadata.get("statements", ())
    annotations = [note for one in stored for note in _annotations(Statement.model_validate(one))]
    text = TextContentBlock(type="text", text=str(message.text), annotations=annotations)
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [text, *calls] if message.text or not calls else calls


def _annotations(statement: Statement) -> Iterator[Citation | NonStandardAnnotation]:
    """All offsets are in the message's text."""
    start, evidence = statement.start or 0, statement.evidence
    place = {"start_index": statement.start, "end_index": statement.end}
    spans = [
        {"start_index": start + s.start, "end_index": start + s.end, "confidence": s.confidence}
        for s in statement.spans
    ]
    quote = evidence and {
        "quote": evidence.quote,
        "id": evidence.passage.id,
        "name": evidence.passage.name,
    }
    value = statement.model_dump(include={"confidence", "score", "kind"})
    value |= {"spans": spans, "evidence": quote, **place}
    yield NonStandardAnnotation(type="non_standard_annotation", value=value)
    for source in statement.sources:
        citation: Any = {"type": "citation", "cited_text": source.text, **place}
        labels = {"id": source.id, **{key: source.metadata.get(key) for key in ("title", "url")}}
        yield citation | {key: label for key, label in labels.items() if isinstance(label, str)}


register_translator(PROVIDER, _annotated, _annotated)
