"""What servers send: its shape, how it ends, and the choice that a reply's text makes."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic import ValidatorFunctionWrapHandler as Handler

from lovec.backends.base import Chunk
from lovec.errors import BackendError, ScoreError
from lovec.text.tags import OPEN
from lovec.text.thoughts import without_thoughts as without_thoughts

_WHOLE = {"stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete"}
_WHOLE |= {"tool_calls", "function_call", "tool_use"}
_FAILED = re.compile(r"abort|error|cancel|fail|timeout|insufficient")

_FIRST_WORD = re.compile(r"[\s*\"'`]*(-?\w+(?:[.,]\d+)?)")
_OTHER_SCALE = re.compile(
    r"[ *\"'`(]*(?:[%\uff05‰]|per ?cent"
    r"|(?:[/\uff0f\u2044]|out of|of|in|on a scale (?:of|from) \d+ ?(?:to|-)) *(?!10(?![.,]?\d))\d"
    r"|(?:[-\u2013:]|to|or) *\d)",
    re.IGNORECASE,
)

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_AT_LEAST_A_TOKEN = re.compile(
    rf"[^\w\s]?(?:[{_IDEOGRAPH}]{{1,3}}|[^\W{_IDEOGRAPH}]{{1,16}})|[^\w\s]{{1,16}}|\s{{32}}"
)


def _or_none(value: object, check: Handler) -> object:
    try:
        return check(value)
    except ValidationError:
        return None


_Dispensable = WrapValidator(_or_none)
"""For a field whose loss changes no answer."""

_Text = Annotated[str, AfterValidator(lambda text: text.encode().decode())]
_Logprob = Annotated[float, Field(le=1e-3)] | None  # JSON has no minus infinity.


class _Sent(BaseModel):
    model_config = ConfigDict(strict=True)


class _Part(_Sent):
    type: str
    text: Annotated[_Text | None, _Dispensable] = None

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if self.type == "text" and self.text is None:
            raise ValueError("a text part has no text")
        return self


def text_of(content: str | list[_Part] | None) -> str:
    """The text, of which a server may send typed parts. Only some of those are the answer."""
    if isinstance(content, list):
        return "".join(part.text or "" for part in content if part.type == "text")
    return content or ""


class _Function(_Sent):
    name: str | None = None
    arguments: str | None = None


class CallPart(_Sent, extra="allow"):
    """A piece of a tool call. Some servers add fields that they want back."""

    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None


class _Delta(_Sent):
    content: _Text | list[_Part] | None = None
    refusal: _Text | None = None
    tool_calls: list[CallPart] | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    @property
    def text(self) -> str:
        """The part of the answer that it holds."""
        return text_of(self.content) or self.refusal or ""

    @property
    def thinks(self) -> bool:
        """Whether it holds a thought apart from the answer."""
        parts = self.content if isinstance(self.content, list) else []
        return bool(
            self.reasoning or self.reasoning_content or [p for p in parts if p.text is None]
        )


class _Alternative(_Sent):
    id: int | None = None
    token: str | None = None
    logprob: _Logprob


class _Position(_Sent):
    top_logprobs: list[_Alternative] | None = None


class Logprobs(_Sent):
    """llama.cpp fills in `content`, and vLLM `top_logprobs`."""

    content: list[_Position] | None = None
    top_logprobs: list[dict[str, _Logprob] | None] | None = None


class Choice(_Sent):
    """A reply's one choice, or a piece of it."""

    text: _Text | list[_Part] | None = None
    delta: _Delta | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class _Counts(_Sent):
    prompt_tokens: Annotated[NonNegativeInt | None, _Dispensable] = None
    completion_tokens: Annotated[NonNegativeInt | None, _Dispensable] = None


class Reply(_Sent):
    """A whole reply, or one event of a stream."""

    choices: Annotated[list[Choice], Field(max_length=1)] | None = None
    usage: Annotated[_Counts | None, _Dispensable] = None

    @property
    def choice(self) -> Choice:
        return self.choices[0] if self.choices else Choice()


class _Meta(_Sent):
    n_ctx: Annotated[int | None, Field(ge=1)] = None


class Card(_Sent):
    """What a server tells of a model."""

    id: Annotated[str | None, _Dispensable] = None
    owned_by: Annotated[str | None, _Dispensable] = None
    parent: Annotated[str | None, _Dispensable] = None
    root: Annotated[str | None, _Dispensable] = None
    max_model_len: Annotated[int | None, Field(ge=1), _Dispensable] = None
    meta: Annotated[_Meta | None, _Dispensable] = None


def is_cut_off(finish_reason: str | None) -> bool:
    """Whether anything but the model ended a reply: a limit, a filter, or a reason unknown here."""
    reason = (finish_reason or "stop").lower()
    if _FAILED.search(reason):
        raise BackendError(f"The engine gave up on the reply, with the reason {reason[:40]!r}.")
    return reason not in _WHOLE


def least_tokens(text: str) -> int:
    """A count of tokens that hardly any tokenizer comes under."""
    return sum(1 for _ in _AT_LEAST_A_TOKEN.finditer(text))


async def within(limit: int, chunks: AsyncGenerator[Chunk]) -> AsyncGenerator[Chunk]:
    """The chunks, cut off where the server has surely passed `limit` tokens."""
    left, tail = limit + limit // 8 + 2, ""  # The tail is the token that may not have ended.
    async with aclosing(chunks):
        async for chunk in chunks:
            text = tail + chunk.text
            starts = [token.start() for token in _AT_LEAST_A_TOKEN.finditer(text)]
            if len(starts) > left:
                yield replace(chunk, text=text[len(tail) : starts[left]].rstrip(), cut_off=True)
                return
            tail = text[starts.pop() :] if starts else text
            left -= len(starts)
            yield chunk


def _first_word(text: str) -> str | None:
    word = _FIRST_WORD.match(text)
    return word[1].lower() if word else None


async def choose(chunks: AsyncGenerator[Chunk], candidates: Sequence[str]) -> list[float]:
    """`read_choice` for a reply that is on its way."""
    reply = [chunk async for chunk in chunks]
    cut_off = any(chunk.cut_off for chunk in reply)
    return read_choice("".join(chunk.text for chunk in reply), candidates, cut_off=cut_off)


def read_choice(reply: str, candidates: Sequence[str], *, cut_off: bool = False) -> list[float]:
    """Probability 1 for the candidate whose first word the reply starts with, and 0 for others."""
    said = without_thoughts(reply).rpartition(OPEN)[2]
    word = _FIRST_WORD.match(said)
    rest = said[word.end() :] if word else ""
    is_whole = rest or not cut_off  # A 1 may have become 10.
    choice = word[1].lower() if word and is_whole and not _OTHER_SCALE.match(rest) else None
    chosen = [float(choice is not None and choice == _first_word(c)) for c in candidates]
    if not any(chosen):
        options = ", ".join(str(_first_word(candidate)) for candidate in candidates)
        raise ScoreError(f"The model gave the score {said[:60]!r}, which is none of {options}.")
    return chosen
