"""Function calling, for a writer that calls tools."""

import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.tools import BaseTool

from llama_index_lovec.messages import tool_blocks
from lovec import BackendError, InputError


class ToolCalling(FunctionCallingLLM):
    """What agents need of an LLM whose `chat` takes `tools` in OpenAI's form."""

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        asked = ChatMessage(user_msg, role="user") if isinstance(user_msg, str) else user_msg
        return {
            "messages": [*(chat_history or ()), *([asked] if asked else [])],
            "tools": [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools],
            "tool_choice": "required" if tool_required else None,
            **kwargs,
        }

    def _validate_chat_with_tools_response(
        self,
        response: ChatResponse,
        tools: Sequence[BaseTool],
        allow_parallel_tool_calls: bool = False,
        **kwargs: Any,
    ) -> ChatResponse:
        if not allow_parallel_tool_calls:
            for block in tool_blocks(response.message)[1:]:
                response.message.blocks.remove(block)
        return response

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        """Return the tool calls that a response asks for."""
        blocks = tool_blocks(response.message)
        if not blocks and error_on_no_tool_call:
            raise InputError("The response has no tool call.")
        try:
            return [
                ToolSelection(
                    tool_id=block.tool_call_id or "",
                    tool_name=block.tool_name,
                    tool_kwargs=json.loads(k) if isinstance(k := block.tool_kwargs, str) else k,
                )
                for block in blocks
            ]
        except ValueError as error:
            raise BackendError(f"The arguments of a tool call are no JSON: {error}") from error
