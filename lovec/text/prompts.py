"""Prompts: the one layout that training and inference share."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from lovec.errors import InputError, ModelLoadError
from lovec.text.candidates import encode
from lovec.text.tables import spell_tables
from lovec.text.tags import escape_tags
from lovec.text.thoughts import ANY_MARKER
from lovec.types.checks import check_text
from lovec.types.tools import tool_fields

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from lovec.checkpoints.settings import Settings

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]
"""A question, or chat messages with a `role` and a `content` each."""

Messages: TypeAlias = list[dict[str, Any]]

QUESTION_LABEL = "Question:"
SYSTEM_ROLES = ("system", "developer")
_PLACEHOLDER = "\ue000"
_TODAY = re.compile(r"strftime_now\([^)]*\)")

ROLES = ("system", "developer", "user", "assistant", "tool")

# A hosted model's tokenizer is not at hand, so the usual families' tokens are always escaped.
_COMMON_CONTROL_TOKENS = rf"<[|\uff5c]\w|<(?:start|end)_of_turn>|\[/?INST\]|(?i:{ANY_MARKER})"


def to_messages(prompt: Prompt) -> Messages:
    """Check a prompt and return it as a new list of messages.

    System messages at its end move before the question, so that the chat ends with that.
    """
    chat = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(chat, Sequence) or not all(isinstance(m, Mapping) for m in chat):
        raise InputError("A prompt is a string, or a list of messages with a role and content.")
    messages = []
    for index, message in enumerate(chat):
        if (role := message.get("role")) not in ROLES:
            raise InputError(f"Message {index} has the role {role!r}; use one of {ROLES}.")
        tools, content = tool_fields(message, f"message {index}"), message.get("content")
        content = "" if content is None and "tool_calls" in tools else content
        content = check_text(content, f"The content of message {index}")
        messages.append({"role": role, "content": content, **tools})
    late: Messages = []
    while messages and messages[-1]["role"] in SYSTEM_ROLES:
        late.insert(0, messages.pop())
    if messages and messages[-1]["role"] not in ("user", "tool"):
        raise InputError("The last message must be the user's, or a tool's result.")
    questions = [message["content"] for message in messages if message["role"] == "user"]
    if not questions or not questions[-1].strip():
        raise InputError("The prompt is empty.")
    asked = max(i for i, message in enumerate(messages) if message["role"] == "user")
    return [*messages[:asked], *late, *messages[asked:]]


def with_instruction(messages: Messages, instruction: str) -> Messages:
    """The chat with an instruction after its question, where small models heed it best."""
    if not instruction:
        return messages
    last = max(i for i, message in enumerate(messages) if message["role"] == "user")
    content = f"{QUESTION_LABEL} {messages[last]['content']}\n\n{instruction}"
    return [*messages[:last], {**messages[last], "content": content}, *messages[last + 1 :]]


def with_context(content: str | list[Any], context: str, template: str) -> str | list[Any]:
    """A message's content with passages before its question. Parts such as pictures stay."""
    if isinstance(content, list):
        return [{"type": "text", "text": template.format(context=context, question="")}, *content]
    return template.format(context=context, question=content)


class Prompter:
    """Lays out prompts for one model. Hosted chat models have no tokenizer here."""

    def __init__(self, settings: Settings, tokenizer: PreTrainedTokenizerBase | None) -> None:
        if tokenizer is not None and not tokenizer.chat_template:
            raise ModelLoadError(
                f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model."
            )
        self.settings = settings
        self.tokenizer = tokenizer
        added = tokenizer.get_added_vocab() if tokenizer is not None else {}
        tokens = [re.escape(t) for t in added if len(t.strip()) > 1 and not t.isalnum()]
        self._control_token = re.compile("|".join([*tokens, _COMMON_CONTROL_TOKENS]))

    def changed(self, **settings: object) -> Prompter:
        """A copy with some other settings."""
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=settings)
        return other

    def escape(self, text: str) -> str:
        """Make tags and chat-template tokens in `text` read as plain text."""
        text = escape_tags(text) if self.settings.writes_tags else text
        return self._control_token.sub(lambda m: f"{m[0][0]} {m[0][1:]}", text)

    def passage(self, text: str) -> str:
        """A passage in the layout that the model reads best. A server's text is left alone."""
        return spell_tables(text) if self.settings.has_probe else text

    def messages(self, prompt: Prompt, context: Sequence[str] = ()) -> Messages:
        """The chat as the model sees it: escaped, with the instruction and the passages."""
        messages = to_messages(prompt)
        if context := list(map(self.passage, context)):
            asked = next(message for message in reversed(messages) if message["role"] == "user")
            asked["content"] = self.settings.context_template.format(
                context=self.settings.passage_separator.join(context), question=asked["content"]
            )
        for message in messages:
            message["content"] = self.escape(message["content"])
        if self.settings.writes_tags and (instruction := self.settings.instruction):
            if messages[0]["role"] == "system":
                messages[0]["content"] += f"\n\n{instruction}"
            else:
                messages.insert(0, {"role": "system", "content": instruction})
        return messages

    def count_tokens(self, text: str) -> int:
        """How many tokens `text` has. Without a tokenizer, an estimate: one for four characters."""
        return -(-len(text) // 4) if self.tokenizer is None else len(encode(self.tokenizer, text))

    def render(self, prompt: Prompt, context: Sequence[str] = ()) -> str:
        """The text that the model continues with its answer."""
        return self.render_messages(self.messages(prompt, context))

    def render_messages(self, messages: Messages) -> str:
        """`render`, for what `messages` has returned.

        Many templates drop all system messages but a first one, and some look for switches such
        as `/think` in it. So they are joined into one, of which the template sees a placeholder.
        """
        from jinja2 import TemplateError

        system = "\n\n".join(m["content"].strip() for m in messages if m["role"] in SYSTEM_ROLES)
        chat = [message for message in messages if message["role"] not in SYSTEM_ROLES]
        first = [{"role": "system", "content": _PLACEHOLDER if system else ""}]
        try:
            with suppress(TemplateError):
                rendered = self._apply_template([*first, *chat] if chat != messages else chat)
                if not system or _PLACEHOLDER in rendered:
                    return rendered.replace(_PLACEHOLDER, system, bool(system))
            return self._apply_template(fold_system_messages(messages))
        except TemplateError as error:
            raise InputError(f"The model's chat template refused the messages: {error}") from error

    def _apply_template(self, messages: Messages) -> str:
        if self.tokenizer is None:
            return "\n\n".join(message["content"] for message in messages)
        # Some templates write today's date, which would move a probe's scores from day to day.
        template = self.tokenizer.get_chat_template()
        template = _TODAY.sub('"unknown"', template) if self.settings.has_probe else template
        options: dict[str, Any] = {"enable_thinking": False, "chat_template": template}
        return str(
            self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **options
            )
        )


def fold_system_messages(messages: Messages) -> Messages:
    """Move system messages to the front of the first turn, for templates with no system role."""
    system = [m["content"] for m in messages if m["role"] in SYSTEM_ROLES]
    first, *rest = (m for m in messages if m["role"] not in SYSTEM_ROLES)
    return [{**first, "content": "\n\n".join([*system, first["content"]])}, *rest]
