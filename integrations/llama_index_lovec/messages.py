"""Conversions between LlamaIndex's messages and responses and lovec's types."""

import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    ToolCallBlock,
)

from lovec import Answer, InputError
from lovec.frameworks.tools import restore_extras, tool_call_extras
from lovec.text.prompts import Messages

_ROLES = {"developer": "system", "model": "assistant", "chatbot": "assistant"}
_SKIPPED = {"thinking", "cache"}


def to_prompt(messages: Sequence[ChatMessage]) -> Messages:
    """Return the messages in OpenAI's form, without thoughts. Images and files are refused."""
    kinds = {block.block_type for message in messages for block in message.blocks}
    if others := kinds - {"text", "tool_call", *_SKIPPED}:
        raise InputError(f"LoVeCLLM reads only text, not {', '.join(sorted(others))}.")
    return [_turn(message) for message in messages]


def tool_blocks(message: ChatMessage) -> list[ToolCallBlock]:
    """Return the tool calls that a message makes."""
    return [block for block in message.blocks if isinstance(block, ToolCallBlock)]


def _turn(message: ChatMessage) -> dict[str, Any]:
    turn = {
        "role": _ROLES.get(message.role.value, message.role.value),
        "content": message.content or "",
        "tool_call_id": message.additional_kwargs.get("tool_call_id"),
        "tool_calls": list(map(_call, tool_blocks(message))),
    }
    return restore_extras(turn, message.additional_kwargs)


def _call(block: ToolCallBlock) -> dict[str, Any]:
    given = block.tool_kwargs
    function = {
        "name": block.tool_name,
        "arguments": given if isinstance(given, str) else json.dumps(given),
    }
    return {"id": block.tool_call_id, "type": "function", "function": function}


def to_completion(answer: Answer, delta: str | None = None, *_: object) -> CompletionResponse:
    """Return the answer so far as a completion."""
    return CompletionResponse(text=answer.text, delta=delta, additional_kwargs=_extras(answer))


def to_chat(answer: Answer, delta: str | None = None, *_: object) -> ChatResponse:
    """Return the answer so far as a chat response."""
    message = ChatMessage(
        role="assistant", content=answer.text, additional_kwargs=tool_call_extras(answer)
    )
    message.blocks += [
        ToolCallBlock(
            tool_call_id=call["id"],
            tool_name=call["function"]["name"],
            tool_kwargs=call["function"]["arguments"] or "{}",
        )
        for call in answer.tool_calls
    ]
    return ChatResponse(message=message, delta=delta, additional_kwargs=_extras(answer))


def _extras(answer: Answer) -> dict[str, Any]:
    """Return the scores, and the usage under the names that LlamaIndex's token counter reads."""
    return {
        **answer.to_metadata(),
        "prompt_tokens": answer.usage.input_tokens,
        "completion_tokens": answer.usage.output_tokens,
    }
