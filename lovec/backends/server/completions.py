"""vLLM and llama.cpp servers, which continue raw tokens and give their log-probabilities."""

import re
import warnings
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Literal

from transformers import PreTrainedTokenizerBase

from lovec.backends.base import Chunk, Transcript
from lovec.backends.server.base import ServerBackend
from lovec.backends.server.connection import Connection, Json
from lovec.backends.server.errors import ServerError
from lovec.backends.server.replies import choose, is_cut_off, within
from lovec.backends.server.schema import Choice, Logprobs, text_of
from lovec.errors import UncalibratedWarning
from lovec.text.candidates import CandidateTree, Tokens, encode
from lovec.types.decoding import Decoding

_PLAIN_SAMPLING = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
"""Left out, these would be the server's or the model's own defaults."""

_TOP_LOGPROBS = {"vllm": (20, 10, 5), "llama.cpp": (100, 20, 5)}
"""How many log-probabilities to ask for. Each is tried if the server refuses the one before."""

_TOKENS_TO_CHOOSE = 8
_DIGITS_ONLY = "The server gives no log-probabilities, so confidences are the model's bare digits."


class _NoLogprobs(Exception):
    """The server won't give log-probabilities."""


class CompletionsBackend(ServerBackend):
    """A model behind `/completions`. Prompts go as token ids, so the server adds none."""

    continues_answers = True

    def __init__(
        self,
        connection: Connection,
        tokenizer: PreTrainedTokenizerBase,
        api: Literal["vllm", "llama.cpp"],
        context_window: int | None,
    ) -> None:
        super().__init__(connection, context_window)
        self.tokenizer, self.api = tokenizer, api
        self._top = _TOP_LOGPROBS[api][0]

    def continue_text(self, transcript: Transcript, decoding: Decoding) -> AsyncGenerator[Chunk]:
        fields = {
            "prompt": encode(self.tokenizer, transcript.text),
            "max_tokens": decoding.max_new_tokens,
            "temperature": decoding.temperature,
            "seed": decoding.seed,
            **_PLAIN_SAMPLING,
        }
        body = self.connection.body(fields, decoding.extra_body)
        return within(body.get("max_tokens"), self._stream(body))

    async def _stream(self, body: Json) -> AsyncGenerator[Chunk]:
        async with aclosing(self.connection.stream("/completions", body)) as events:
            async for event in events:
                reason = event.choice.finish_reason
                yield Chunk(text_of(event.choice.text), is_cut_off(reason), finish_reason=reason)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        tree = CandidateTree.build(self.tokenizer, transcript.text, candidates)
        try:
            return await tree.weigh(self._next_logprobs)
        except _NoLogprobs:
            warnings.warn(_DIGITS_ONLY, UncalibratedWarning, stacklevel=1)
            chunks = self.continue_text(transcript, Decoding(max_new_tokens=_TOKENS_TO_CHOOSE))
            return await choose(chunks, candidates)

    async def _next_logprobs(self, prompt: Tokens, wanted: list[int]) -> dict[int, float]:
        for top in (n for n in _TOP_LOGPROBS[self.api] if n <= self._top):
            body: Json = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": top}
            if self.api == "vllm":
                body["return_tokens_as_token_ids"] = True
                body["logprob_token_ids"] = wanted if len(wanted) <= top else None
            try:
                reply = await self.connection.request(
                    "/completions", self.connection.body(body, {})
                )
            except ServerError as error:
                if "logprob" not in error.fields:
                    raise
                continue
            with self.connection.reporting():
                choice = Choice.model_validate(reply["choices"][0])
            if found := self._by_token(choice.logprobs or Logprobs()):
                self._top = top
                return found
            break
        raise _NoLogprobs

    def _by_token(self, logprobs: Logprobs) -> dict[int, float]:
        """Return the first position's log-probabilities by token id, from either server's form."""
        named: dict[Any, float | None] = dict((logprobs.top_logprobs or [None])[0] or {})
        named |= {e.token if e.id is None else e.id: e.logprob for e in logprobs.listed or ()}
        found = {}
        for name, logprob in named.items():
            if isinstance(name, str):
                number = re.fullmatch(r"token_id:([0-9]{1,9})", name)
                tokens = [int(number[1])] if number else encode(self.tokenizer, name)
                name = tokens[0] if len(tokens) == 1 else None
            if name is not None and logprob is not None:
                found[name] = logprob
        return found
