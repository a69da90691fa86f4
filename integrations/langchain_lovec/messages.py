"""Conversions between LangChain's messages and documents and lovec's types."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.documents import Document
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

from lovec import Answer, InputError, Passage
from lovec.text.prompts import Messages

PROVIDER = "lovec"


def to_prompt(messages: Sequence[BaseMessage]) -> Messages:
    """The messages' roles and text. Anything but text is refused, not dropped."""
    for message in messages:
        if others := {block["type"] for block in message.content_blocks} - {"text", "reasoning"}:
            raise InputError(f"ChatLoVeC reads only text, not {', '.join(sorted(others))}.")
    roles = (converted["role"] for converted in convert_to_openai_messages(messages))
    return [
        {"role": "system" if role == "developer" else role, "content": str(message.text)}
        for role, message in zip(roles, messages, strict=True)
    ]


def to_passages(documents: Iterable[Document | str]) -> list[Passage | str]:
    """A retriever's documents as passages."""
    return [
        Passage(item.page_content, id=item.id, metadata=item.metadata)
        if isinstance(item, Document)
        else item
        for item in documents
    ]


def message_fields(answer: Answer, model_name: str) -> dict[str, Any]:
    """Everything of an `AIMessage` but its content."""
    usage = answer.usage
    return {
        "response_metadata": {
            **answer.to_metadata(),
            "model_name": model_name,
            "model_provider": PROVIDER,
            "finish_reason": "length" if answer.truncated else "stop",
        },
        "usage_metadata": {
            **usage.model_dump(),
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def to_answer(message: BaseMessage) -> Answer:
    """The answer that a `ChatLoVeC` message carries."""
    if not isinstance(message, BaseMessage) or "statements" not in message.response_metadata:
        raise InputError("The input has no scored statements. It must be a message of ChatLoVeC.")
    usage = message.usage_metadata if isinstance(message, AIMessage) else None
    return Answer.from_dict({**message.response_metadata, "usage": usage or {}})


def _annotated(message: AIMessage) -> list[ContentBlock]:
    """`content_blocks`: the text, with a confidence and citations for each sentence."""
    annotations: list[Citation | NonStandardAnnotation] = []
    for statement in message.response_metadata.get("statements", ()):
        place = {"start_index": statement["start"], "end_index": statement["end"]}
        value = {"confidence": statement["confidence"], "score": statement["score"], **place}
        annotations.append(NonStandardAnnotation(type="non_standard_annotation", value=value))
        for source in statement["sources"]:
            citation: Any = {"type": "citation", "cited_text": source["text"], **place}
            labels = {
                "id": source["id"],
                **{k: source["metadata"].get(k) for k in ("title", "url")},
            }
            annotations.append(citation | {k: v for k, v in labels.items() if isinstance(v, str)})
    return [TextContentBlock(type="text", text=str(message.text), annotations=annotations)]


register_translator(PROVIDER, _annotated, _annotated)
