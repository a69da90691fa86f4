"""The default backend: transformers and peft, in this process, on CPU, CUDA or MPS."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from transformers import PreTrainedTokenizerBase

from lovec.backends.base import Backend, Chunk, Transcript
from lovec.backends.kv_cache import ATTENTION, KVCache
from lovec.backends.scheduler import Scheduler
from lovec.backends.weights import load_model
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.text.candidates import CandidateTree, Tokens, encode
from lovec.types.decoding import Decoding

_DECODING_CONTEXT = 4
"""Tokens decoded along with new ones: some tokenizers drop a first token's leading space."""


class TransformersBackend(Backend):
    """A causal language model that batches all the calls under way."""

    continues_answers = True

    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.scheduler = Scheduler(model)
        self.context_window: int | None = model.config.get_text_config().max_position_embeddings
        ends = model.generation_config.eos_token_id
        self.end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        tokenizer: PreTrainedTokenizerBase,
        *,
        device: str | None = None,
        dtype: str | torch.dtype | None = None,
        **options: Any,
    ) -> Self:
        """A backend on a model from disk or the Hub."""
        return cls(load_model(checkpoint, device, dtype, **options), tokenizer)

    @classmethod
    @contextmanager
    def borrowing(cls, model: Any, tokenizer: PreTrainedTokenizerBase) -> Iterator[Self]:
        """A backend on a model that is being trained, which gets its own settings back after."""
        attention, training = model.config._attn_implementation, model.training
        model.eval().set_attn_implementation(ATTENTION)
        try:
            yield cls(model, tokenizer)
        finally:
            model.train(training).set_attn_implementation(attention)

    def session(self) -> "_Session":
        return _Session(self)

    async def close(self) -> None:
        self.scheduler.close()


class _Session:
    """Keeps one KV cache, so that each token of an answer is read once."""

    def __init__(self, backend: TransformersBackend) -> None:
        self.backend = backend
        self.cache = KVCache()

    async def continue_text(
        self, transcript: Transcript, decoding: Decoding
    ) -> AsyncGenerator[Chunk]:
        tokens = encode(self.backend.tokenizer, transcript.text)
        generator = None if decoding.seed is None else torch.Generator().manual_seed(decoding.seed)
        sent = len(tokens)
        for _ in range(decoding.max_new_tokens):
            (logprobs,) = await self.backend.scheduler.logprobs(self.cache, tokens)
            token = _choose(logprobs, decoding.temperature, generator)
            if token in self.backend.end_tokens:
                return
            tokens += (token,)
            text = self._new_text(tokens, sent)
            if text.endswith("\ufffd"):  # The rest of the character is in the next token.
                text = ""
            else:
                sent = len(tokens)
            yield Chunk(text, logprob=float(logprobs[token]))
        yield Chunk("", cut_off=True)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        tree = CandidateTree.build(self.backend.tokenizer, transcript.text, candidates)
        forks = tree.forks
        found: dict[Tokens, dict[int, float]] = {}
        for fork in sorted(forks, key=len, reverse=True):  # A pass gives the forks on the way too.
            if fork not in found:
                rows = await self.backend.scheduler.logprobs(
                    self.cache, tree.prompt + fork, count=len(fork) + 1
                )
                for depth, row in enumerate(rows):
                    found[fork[:depth]] = {
                        token: float(row[token]) for token in forks[fork[:depth]]
                    }
        return tree.probabilities(found)

    def _new_text(self, tokens: Tokens, sent: int) -> str:
        start = max(0, sent - _DECODING_CONTEXT)
        before, after = (
            self.backend.tokenizer.decode(
                list(tokens[start:end]),
                skip_special_tokens=True,
                clean_up_tokenization_spaces=False,
            )
            for end in (sent, len(tokens))
        )
        return str(after[len(before) :])


def _choose(logprobs: torch.Tensor, temperature: float, generator: torch.Generator | None) -> int:
    if temperature < 1e-4:
        return int(logprobs.argmax())
    return int((logprobs / temperature).softmax(dim=-1).multinomial(1, generator=generator))
