"""vLLM in this process. It batches the calls under way, and caches their prefixes."""

import json
import os
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Self

from lovec.backends.base import Backend, Chunk, Transcript
from lovec.checkpoints.checkpoint import ADAPTER_CONFIG, Checkpoint, loading
from lovec.errors import BackendError, needs_extra
from lovec.text.candidates import CandidateTree, Tokens, encode
from lovec.types.decoding import Decoding

with needs_extra("vllm"):
    from vllm import AsyncEngineArgs, SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import RequestOutputKind
    from vllm.v1.engine.async_llm import AsyncLLM

from transformers import PreTrainedTokenizerBase

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


class VLLMBackend(Backend):
    """vLLM's asynchronous engine. `options` are its engine arguments."""

    continues_answers = True

    def __init__(
        self, checkpoint: Checkpoint, tokenizer: PreTrainedTokenizerBase, **options: Any
    ) -> None:
        self.tokenizer = tokenizer
        self._lora = None
        self._process = os.getpid()
        defaults: dict[str, Any] = {"enable_prefix_caching": True, "disable_log_stats": True}
        with loading(f"{checkpoint.name} into vLLM"):
            if checkpoint.adapter is not None:
                rank = json.loads((checkpoint.adapter / ADAPTER_CONFIG).read_bytes())["r"]
                fitting = next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank)
                defaults |= {"enable_lora": True, "max_lora_rank": fitting}
                self._lora = LoRARequest("lovec", 1, str(checkpoint.adapter))
            arguments = AsyncEngineArgs(model=checkpoint.weights, **(defaults | options))
            self._engine = AsyncLLM.from_engine_args(arguments)
        self.context_window: int | None = self._engine.model_config.max_model_len

    def session(self) -> Self:
        return self

    async def close(self) -> None:
        if os.getpid() == self._process:
            self._engine.shutdown()

    async def continue_text(
        self, transcript: Transcript, decoding: Decoding
    ) -> AsyncGenerator[Chunk]:
        outputs = self._request(
            encode(self.tokenizer, transcript.text),
            max_tokens=decoding.max_new_tokens,
            temperature=decoding.temperature,
            seed=decoding.seed,
            output_kind=RequestOutputKind.DELTA,
        )
        async with aclosing(outputs):
            async for output in outputs:
                yield Chunk(output.text, cut_off=output.finish_reason == "length")

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        tree = CandidateTree.build(self.tokenizer, transcript.text, candidates)
        return await tree.weigh(self._next_logprobs)

    async def _next_logprobs(self, prompt: Tokens, wanted: list[int]) -> dict[int, float]:
        request = self._request(prompt, max_tokens=1, temperature=0, logprob_token_ids=wanted)
        *_, output = [output async for output in request]
        if not output.logprobs:
            raise BackendError(f"vLLM gave no log-probabilities ({output.finish_reason}).")
        return {token: entry.logprob for token, entry in output.logprobs[0].items()}

    async def _request(self, prompt: Tokens, **sampling: Any) -> AsyncGenerator[Any]:
        if os.getpid() != self._process:
            raise BackendError("vLLM's engine can't be used after a fork. Load it in each process.")
        try:
            results = self._engine.generate(
                {"prompt_token_ids": list(prompt)},
                SamplingParams(**sampling),
                uuid.uuid4().hex,
                lora_request=self._lora,
            )
            async with aclosing(results):
                async for result in results:
                    yield result.outputs[0]
        except Exception as error:
            raise BackendError(f"vLLM failed: {error}") from error
