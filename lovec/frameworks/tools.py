"""Keeping the fields that a server adds to a tool call, for which no framework has a place.

Gemini refuses a chat whose calls have lost their `thought_signature`.
"""

from collections.abc import Mapping
from typing import Any

from lovec.types.answer import Answer

_KEY = "tool_call_extras"


def tool_call_extras(answer: Answer) -> dict[str, Any]:
    """Return a message's `additional_kwargs`, with the added fields of each call by its id."""
    extras = {
        call["id"]: {name: call[name] for name in names}
        for call in answer.tool_calls
        if (names := call.keys() - {"id", "type", "function"})
    }
    return {_KEY: extras} if extras else {}


def restore_extras(turn: dict[str, Any], additional_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a message in OpenAI's form, with what `tool_call_extras` kept back in its calls."""
    extras = additional_kwargs.get(_KEY, {})
    calls = [{**extras.get(call["id"], {}), **call} for call in turn.get("tool_calls", ())]
    return {**turn, "tool_calls": calls}
