"""vLLM and llama.cpp servers, which continue raw tokens and give their log-probabilities."""

import re
import warnings
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter
from transformers import PreTrainedTokenizerBase

from lovec.backends.base import Chunk, Transcript
from lovec.backends.server.base import ServerBackend
from lovec.backends.server.connection import Connection, Json
from lovec.backends.server.errors import ServerError
from lovec.backends.server.replies import read_choice, within
from lovec.errors import UncalibratedWarning
from lovec.text.candidates import CandidateTree, Tokens, encode
from lovec.types.decoding import Decoding

_PLAIN_SAMPLING = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
"""Left out, these would be the server's or the model's own defaults."""

_TOP_LOGPROBS = {"vllm": (20, 10, 5), "llama.cpp": (100, 20, 5)}
"""How many log-probabilities to ask for. Each is tried if the server refuses the one before."""

_LOGPROBS = TypeAdapter(dict[str, Annotated[float, Field(le=1e-3)] | None])
"""By token. None stands for minus infinity, which JSON lacks."""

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
        return within(body.get("max_tokens"), self._stream("/completions", body))

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        tree = CandidateTree.build(self.tokenizer, transcript.text, candidates)
        try:
            return await tree.weigh(self._next_logprobs)
        except _NoLogprobs:
            warnings.warn(_DIGITS_ONLY, UncalibratedWarning, stacklevel=1)
            chunks = self.continue_text(transcript, Decoding(max_new_tokens=8))
            return await read_choice(chunks, candidates)

    async def _next_logprobs(self, prompt: Tokens, wanted: list[int]) -> dict[int, float]:
        """Return the log-probabilities of the likeliest next tokens, by their ids."""
        for top in (n for n in _TOP_LOGPROBS[self.api] if n <= self._top):
            fields: Json = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": top}
            if self.api == "vllm":
                fields["return_tokens_as_token_ids"] = True
                fields["logprob_token_ids"] = wanted if len(wanted) <= top else None
            try:
                reply = await self.connection.request("/completions", self.connection.body(fields))
            except ServerError as error:
                if "logprob" not in error.fields:
                    raise
                continue
            with self.connection.reporting():
                found = dict(self._by_id(reply["choices"][0].get("logprobs") or {}))
            if not found:
                break
            self._top = top
            return found
        raise _NoLogprobs

    def _by_id(self, logprobs: Json) -> Iterator[tuple[int, float]]:
        """Yield the first position's likeliest tokens. llama.cpp lists them, and vLLM maps them."""
        listed = (logprobs.get("content") or [{}])[0].get("top_logprobs") or ()
        named = {f"token_id:{t['id']}" if "id" in t else t["token"]: t["logprob"] for t in listed}
        named = named or (logprobs.get("top_logprobs") or [None])[0] or {}
        for name, logprob in _LOGPROBS.validate_python(named).items():
            number = re.fullmatch(r"token_id:([0-9]{1,9})", name)
            tokens = [int(number[1])] if number else encode(self.tokenizer, name)
            if len(tokens) == 1 and logprob is not None:
                yield tokens[0], logprob
