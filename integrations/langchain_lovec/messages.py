"""Conversions between LangChain's messages and lovec's types."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    Citation,
    ContentBlock,
    NonStandardAnnotation,
    TextContentBlock,
    convert_to_openai_messages,
)
from langchain_core.messages.block_translators import register_translator
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import TypeAdapter, ValidationError

from langchain_lovec.redaction import without_text_if_redacted
from lovec import Answer, InputError, Statement
from lovec.errors import describe
from lovec.frameworks.options import FrameworkOptions
from lovec.frameworks.tools import restore_extras, tool_call_extras
from lovec.text.prompts import Messages

PROVIDER = "lovec"

_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use")
_ARGUMENTS = TypeAdapter(dict[str, Any])


def to_prompt(messages: Sequence[BaseMessage]) -> Messages:
    """Return the messages in OpenAI's form, without thoughts. Images and files are refused."""
    prompt = []
    for message in messages:
        if others := set(map(_kind, message.content_blocks)) - {"text", *_THOUGHTS, *_CALLS}:
            raise InputError(f"ChatLoVeC reads only text, not {', '.join(sorted(others))}.")
        turn = convert_to_openai_messages(message.model_copy(update={"content": str(message.text)}))
        turn["role"] = turn["role"].replace("developer", "system")
        prompt.append(restore_extras(turn, message.additional_kwargs))
    return prompt


def _kind(block: Any) -> str:
    """Return a block's type; for one that LangChain does not know, the provider's own."""
    return str((block["value"] if block["type"] == "non_standard" else block).get("type"))


def to_result(options: FrameworkOptions, answer: Answer) -> ChatResult:
    """Return the message for a whole answer. The chunks of a stream add up to the same."""
    message = AIMessage(answer.text, **_ending(options, answer))
    message.additional_kwargs["statements"] = message.response_metadata["statements"]
    return ChatResult(generations=[ChatGeneration(message=message)])


def to_chunk(
    options: FrameworkOptions, answer: Answer, text: str, statement: Statement | None
) -> ChatGenerationChunk:
    """Return the chunk for one sentence, or without one, a stream's last chunk.

    A sentence's score goes in a list in `additional_kwargs`, which all of LangChain's ways of
    merging add up. Only the last chunk has metadata, which can't be merged safely.
    """
    if statement is None:
        fields = {**_ending(options, answer), "chunk_position": "last"}
    else:
        fields = {"additional_kwargs": {"statements": _scores(Answer([statement]))["statements"]}}
    return ChatGenerationChunk(message=AIMessageChunk(content=text, **fields))


def with_scores(reply: AIMessage, answer: Answer) -> AIMessage:
    """Return a copy of any model's message, with the scores of `answer` in place of earlier ones.

    Its content stays as it is. A provider reads its own blocks back, such as signed thoughts, only
    from a message in its name. So only a message of plain text takes lovec's, and has annotations.
    """
    scores, own = _scores(answer), reply.response_metadata
    scores["finish_reason"] = own.get("finish_reason", scores["finish_reason"])
    provider = {"model_provider": PROVIDER} if answer and isinstance(reply.content, str) else {}
    return reply.model_copy(
        update={
            "response_metadata": {**own, **scores, **provider},
            "additional_kwargs": {**reply.additional_kwargs, "statements": scores["statements"]},
        }
    )


def _scores(answer: Answer) -> dict[str, Any]:
    """Return what `response_metadata` holds of an answer."""
    reason = answer.finish_reason or ("length" if answer.truncated else "stop")
    return {**without_text_if_redacted(answer).to_metadata(), "finish_reason": reason}


def _ending(options: FrameworkOptions, answer: Answer) -> dict[str, Any]:
    """Return the fields that a whole message and the last chunk of a stream both have."""
    usage, calls = answer.usage.model_dump(), list(map(_tool_call, answer.tool_calls))
    writer = {"model_name": options.load().name, "model_provider": PROVIDER}
    return {
        "tool_calls": [call for call in calls if "error" not in call],
        "invalid_tool_calls": [call for call in calls if "error" in call],
        "additional_kwargs": tool_call_extras(answer),
        "response_metadata": _scores(answer) | writer,
        "usage_metadata": {**usage, "total_tokens": sum(usage.values())},
    }


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    """Return a call in LangChain's form. It has an `error` if its arguments are no JSON object."""
    named, text = (
        {"id": call["id"], "name": call["function"]["name"]},
        call["function"]["arguments"],
    )
    try:
        return {**named, "args": _ARGUMENTS.validate_json(text or "{}")}
    except ValidationError as error:
        return {**named, "args": text, "error": describe(error)}


def to_answer(message: object) -> Answer:
    """Return the `Answer` that a scored message carries."""
    if not isinstance(message, BaseMessage) or "statements" not in message.response_metadata:
        raise InputError(
            "The input has no scored statements. It must be a message of ChatLoVeC or "
            "ConfidenceCheck."
        )
    usage = message.usage_metadata if isinstance(message, AIMessage) else None
    return Answer.from_dict({**message.response_metadata, "usage": usage or {}})


def _annotated(message: AIMessage) -> list[ContentBlock]:
    """Return `content_blocks`: the text, with a confidence and citations for each sentence."""
    stored = message.response_metadata.get("statements", ())
    annotations = [note for one in stored for note in _annotations(Statement.model_validate(one))]
    text = TextContentBlock(type="text", text=str(message.text), annotations=annotations)
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [text, *calls] if message.text or not calls else calls


def _annotations(statement: Statement) -> Iterator[Citation | NonStandardAnnotation]:
    """Yield a sentence's score and citations, with offsets in the message's text."""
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
