"""`bind_tools` and `with_structured_output`, for a writer that calls tools."""

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple, cast

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from lovec import InputError


class NoToolsError(InputError, NotImplementedError):
    """The writer calls no tools. LangChain expects a `NotImplementedError` then."""


class InstanceMethod(NamedTuple):
    """A method that only instances override.

    LangChain takes a class that overrides `bind_tools` as a promise that every instance calls
    tools. Here that depends on the writer, so the class shows the method of `BaseChatModel`.
    """

    function: Callable[..., Any]

    def __get__(self, chat: object, owner: type | None = None) -> Callable[..., Any]:
        base: Callable[..., Any] = getattr(BaseChatModel, self.function.__name__)
        return base if chat is None else MethodType(self.function, chat)


def bind_tools(
    chat: Any,
    tools: Sequence[Any],
    *,
    tool_choice: str | bool | dict[str, Any] | None = None,
    strict: bool | None = None,
    **kwargs: Any,
) -> Runnable[LanguageModelInput, AIMessage]:
    """Return the chat model with tools that it may call.

    Args:
        tool_choice: `auto`, `none`, `required` (or `any`), or the name of a tool.
        strict: Whether the server must hold arguments to their schema.
        kwargs: Other options of its calls, such as `parallel_tool_calls` and `response_format`.
    """
    if not chat.calls_tools:
        raise NoToolsError(
            f"{chat.model_name} calls no tools: that takes a chat API which is asked for no tags. "
            "Pass lm=ConfidenceLM.from_server(url, model)."
        )
    if tool_choice is True or tool_choice == "any":
        tool_choice = "required"
    elif isinstance(tool_choice, str) and tool_choice not in ("auto", "none", "required"):
        tool_choice = {"type": "function", "function": {"name": tool_choice}}
    schemas = [convert_to_openai_tool(tool, strict=strict) for tool in tools]
    bound = chat.bind(tools=schemas, tool_choice=tool_choice or None, **kwargs)
    return cast("Runnable[LanguageModelInput, AIMessage]", bound)


class _WithTools(NamedTuple):
    """All that LangChain's own `with_structured_output` needs of a model."""

    bind_tools: Callable[..., Any]


def with_structured_output(chat: Any, schema: Any, **kwargs: Any) -> Runnable[Any, Any]:
    """Return a runnable that fills in `schema` by a forced tool call. That has no scores."""
    return BaseChatModel.with_structured_output(
        cast(Any, _WithTools(chat.bind_tools)), schema, **kwargs
    )
