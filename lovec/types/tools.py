"""Tool calls and their results, in OpenAI's form. lovec passes them on, and runs no tool."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, JsonValue, TypeAdapter

from lovec.errors import as_input_error
from lovec.types.checks import check_text
from lovec.types.passage import Passage, to_passages


def _require_name(item: dict[str, Any]) -> dict[str, Any]:
    function = item.get("function")
    is_named = isinstance(function, dict) and isinstance(function.get("name"), str)
    if item.get("type", "function") == "function" and not is_named:
        raise ValueError("it must look like {'type': 'function', 'function': {'name': ...}}")
    return item


Tool: TypeAlias = Annotated[dict[str, JsonValue], AfterValidator(_require_name)]
"""A tool, the choice of one, or a call of one."""

_CALLS = TypeAdapter(list[Tool])


def tool_fields(message: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the checked `tool_calls` of an assistant's message, or a result's `tool_call_id`."""
    if message["role"] == "tool":
        identifier = check_text(message.get("tool_call_id"), f"The tool_call_id of {name}")
        return {"tool_call_id": identifier}
    if message["role"] != "assistant" or not message.get("tool_calls"):
        return {}
    with as_input_error(f"Bad tool_calls in {name}."):
        return {"tool_calls": _CALLS.validate_python(message["tool_calls"])}


def tool_results(messages: Sequence[Mapping[str, Any]]) -> tuple[Passage, ...]:
    """Return the results of a chat's tools, as passages that are named after their tool."""
    names = {
        str(call.get("id")): call["function"]["name"]
        for message in messages
        for call in message.get("tool_calls", ())
        if call.get("type", "function") == "function"
    }
    return to_passages(
        Passage(
            m["content"],
            id=m["tool_call_id"],
            metadata={"source": names.get(m["tool_call_id"], "tool")},
        )
        for m in messages
        if m["role"] == "tool"
    )


def without_tools(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the chat up to the user's last message, without tool calls and results."""
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    return [m for m in messages[: last + 1] if m["role"] != "tool" and "tool_calls" not in m]
