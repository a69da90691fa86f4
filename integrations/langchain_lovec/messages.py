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
from langchain_core.outputs import ChatGenerationChunk
from pydantic import TypeAdapter, ValidationError

from langchain_lovec.redaction import without_text_if_redacted
from lovec import Answer, InputError, Statement
from lovec.errors import describe
from lovec.frameworks import restore_extras, tool_call_extras
from lovec.text.prompts import Messages

PROVIDER = "lovec"

_THOUGHTS = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
_ARGUMENTS = TypeAdapter(dict[str, Any])
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use")


def to_prompt(messages: Sequence[BaseMessage]) -> Messages:
    """Return the messages in OpenAI's form, without thoughts. Images and files are refused."""
    prompt = []
    for message in messages:
        if others := set(map(_kind, message.content_blocks)) - {"text", *_THOUGHTS, *_CALLS}:
            raise InputError(f"ChatLoVeC reads only text, not {', '.join(sorted(others))}.")
        turn = convert_to_openai_messages(message.model_copy(update={"content": str(message.text)}))
        role = "system" if turn["role"] == "developer" else turn["role"]
        prompt.append(restore_extras({**turn, "role": role}, message.additional_kwargs))
    return prompt


def _kind(block: Any) -> str:
    """Return a block's type; for one that LangChain does not know, the provider's own."""
    return str((block["value"] if block["type"] == "non_standard" else block).get("type"))


def to_message(answer: Answer, model_name: str) -> AIMessage:
    """Return the message for a whole answer. The chunks of a stream add up to the same."""
    fields = _message_fields(answer, model_name)
    if statements := fields["response_metadata"]["statements"]:
        fields["additional_kwargs"]["statements"] = statements
    return AIMessage(answer.text, **fields)


def sentence_chunk(statement: Statement) -> ChatGenerationChunk:
    """Return the chunk for one sentence, with its score.

    That goes in a list in `additional_kwargs`, which all of LangChain's ways of merging add up.
    """
    scores = {"statements": [without_text_if_redacted(Answer([statement]))[0].to_dict()]}
    return ChatGenerationChunk(
        message=AIMessageChunk(content=statement.delta, additional_kwargs=scores)
    )


def last_chunk(answer: Answer, model_name: str) -> ChatGenerationChunk:
    """Return a stream's last chunk. Only it has metadata, which can't be merged safely."""
    fields = _message_fields(answer, model_name)
    message = AIMessageChunk(content=answer.suffix, chunk_position="last", **fields)
    return ChatGenerationChunk(message=message)


def with_scores(reply: AIMessage, answer: Answer) -> AIMessage:
    """Return a copy of any model's message, with the scores of `answer` in place of earlier ones.

    Its content stays as it is. A provider reads its own blocks back, such as signed thoughts, only
    from a message in its name. So only a message of plain text takes lovec's, and has annotations.
    """
    scores = without_text_if_redacted(answer).to_metadata()
    own = {"finish_reason": _finish_reason(answer), **reply.response_metadata}
    provider = {"model_provider": PROVIDER} if answer and isinstance(reply.content, str) else {}
    update = {
        "response_metadata": {**own, **scores, "finish_reason": own["finish_reason"], **provider},
        "additional_kwargs": {**reply.additional_kwargs, "statements": scores["statements"]},
    }
    return reply.model_copy(update=update)


def _message_fields(answer: Answer, model_name: str) -> dict[str, Any]:
    """Return what an `AIMessage` and the last chunk of a stream both hold."""
    usage = answer.usage
    return {
        **_tool_calls(answer),
        "additional_kwargs": tool_call_extras(answer),
        "response_metadata": {
            **without_text_if_redacted(answer).to_metadata(),
            "model_name": model_name,
            "model_provider": PROVIDER,
            "finish_reason": _finish_reason(answer),
        },
        "usage_metadata": {
            **usage.model_dump(),
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def _finish_reason(answer: Answer) -> str:
    return answer.finish_reason or ("length" if answer.truncated else "stop")


def _tool_calls(answer: Answer) -> dict[str, Any]:
    """Return `tool_calls`, and `invalid_tool_calls`: those whose arguments are no JSON object."""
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
