"""The backend on vLLM's asynchronous engine, which batches calls and caches their prefixes."""

import json
import os
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, aclosing
from typing import Any, Self

import numpy as np

from lovec.backends.base import Backend, Chunk, Transcript
from lovec.backends.local.backend import check_layers
from lovec.backends.local.four_bit.store import load_weights
from lovec.backends.local.vllm import ARCHITECTURE
from lovec.checkpoints.checkpoint import ADAPTER_CONFIG, Checkpoint, loading
from lovec.errors import BackendError, InputError, needs_extra
from lovec.text.candidates import CandidateTree, Tokens, encode
from lovec.types.decoding import Decoding

with needs_extra("vllm"):
    from vllm import AsyncEngineArgs, PoolingParams, SamplingParams
    from vllm.inputs import tokens_input
    from vllm.lora.request import LoRARequest
    from vllm.sampling_params import RequestOutputKind
    from vllm.v1.engine.async_llm import AsyncLLM

from transformers import AutoConfig, PreTrainedTokenizerBase

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_HUB_ARGUMENTS = {"revision": "revision", "token": "hf_token", "cache_dir": "download_dir"}


class VLLMBackend(Backend):
    """A model in vLLM. A vLLM engine either writes or gives states, so a probe needs a second one.

    Args:
        checkpoint: The model's files.
        tokenizer: Its tokenizer.
        layers: The layers whose states it gives. The second engine stops at the deepest.
        writes: Whether to start the engine that writes. Scoring given text with a probe needs none.
        context_window: The most tokens of a request. By default, what memory allows.
        gpu_memory_utilization: The share of the device's memory for both engines together.
        **options: vLLM's other engine arguments, for each engine.
    """

    continues_answers = True

    def __init__(
        self,
        checkpoint: Checkpoint,
        tokenizer: PreTrainedTokenizerBase,
        *,
        layers: Sequence[int] = (),
        writes: bool = True,
        context_window: int = -1,
        gpu_memory_utilization: float = 0.9,
        **options: Any,
    ) -> None:
        self.tokenizer, self.layers, self._process = tokenizer, tuple(layers), os.getpid()
        self.is_rounded = checkpoint.settings.four_bit
        self._lora, self._engines = None, dict[str, Any]()
        hub = {_HUB_ARGUMENTS[k]: v for k, v in checkpoint.hub.items() if k in _HUB_ARGUMENTS}
        shared = {"model": checkpoint.weights, "max_model_len": context_window, **hub}
        shared |= {"enable_prefix_caching": True, "disable_log_stats": True}
        with loading(f"{checkpoint.name} into vLLM"), ExitStack() as engines:
            if checkpoint.adapter is not None:
                rank = json.loads((checkpoint.adapter / ADAPTER_CONFIG).read_bytes())["r"]
                fitting = next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank)
                shared |= {"enable_lora": True, "max_lora_rank": fitting}
                self._lora = LoRARequest("lovec", 1, str(checkpoint.adapter))
            config = AutoConfig.from_pretrained(checkpoint.weights, **checkpoint.hub)
            depth = config.get_text_config().num_hidden_layers
            check_layers(layers, range(1, depth))
            blocks = {"generate": depth * (writes or not layers), "pooling": max(layers, default=0)}
            for runner in filter(blocks.get, blocks):
                share = gpu_memory_utilization * blocks[runner] / sum(blocks.values())
                own = shared | options | {"runner": runner, "gpu_memory_utilization": share}
                if runner == "pooling":
                    own["hf_overrides"] = options.get("hf_overrides", {}) | {
                        "architectures": [ARCHITECTURE],
                        "num_hidden_layers": max(layers),
                        "lovec_layers": sorted({*layers}),
                        "lovec_copy": checkpoint.settings.four_bit
                        and str(load_weights(checkpoint).folder),
                    }
                self._engines[runner] = AsyncLLM.from_engine_args(AsyncEngineArgs(**own))
                engines.callback(self._engines[runner].shutdown)
            self._shutdown = engines.pop_all()
        self.context_window = min(e.model_config.max_model_len for e in self._engines.values())

    def session(self) -> Self:
        return self

    async def close(self) -> None:
        if os.getpid() == self._process:
            self._shutdown.close()
            self._engines.clear()

    async def continue_text(
        self, transcript: Transcript, decoding: Decoding
    ) -> AsyncGenerator[Chunk]:
        sampling = SamplingParams(
            max_tokens=decoding.max_new_tokens,
            temperature=decoding.temperature,
            seed=decoding.seed,
            logprobs=0,
            output_kind=RequestOutputKind.DELTA,
        )
        results = self._request("generate", encode(self.tokenizer, transcript.text), sampling)
        async with aclosing(results):
            async for result in results:
                output = result.outputs[0]
                pairs = zip(output.token_ids, output.logprobs or (), strict=False)
                logprob = min((found[token].logprob for token, found in pairs), default=None)
                yield Chunk(output.text, output.finish_reason == "length", logprob)

    async def probabilities(self, transcript: Transcript, candidates: Sequence[str]) -> list[float]:
        tree = CandidateTree.build(self.tokenizer, transcript.text, candidates)
        return await tree.weigh(self._next_logprobs)

    async def states(self, tokens: Tokens, start: int) -> np.ndarray:
        # vLLM gives no states of cached tokens. If some of those are wanted, it reads all again.
        for again in (False, True):
            asked = PoolingParams(
                task="token_embed",
                skip_reading_prefix_cache=again,
                extra_kwargs={"count": (count := len(tokens) - start) or 1},
            )
            if len(found := (await self._result("pooling", tokens, asked)).outputs.data) >= count:
                break
        layers = sorted({*self.layers})
        states: np.ndarray = found.numpy().reshape(len(found), len(layers), -1)
        return states[:count, [layers.index(layer) for layer in self.layers]]

    async def token_logprobs(self, tokens: Tokens, start: int) -> list[float]:
        asked = SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=0)
        found = (await self._result("generate", tokens, asked)).prompt_logprobs
        return [found[place][tokens[place]].logprob for place in range(start, len(tokens))]

    async def _next_logprobs(self, prompt: Tokens, wanted: list[int]) -> dict[int, float]:
        asked = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=wanted)
        if not (output := (await self._result("generate", prompt, asked)).outputs[0]).logprobs:
            raise BackendError(f"vLLM gave no log-probabilities ({output.finish_reason}).")
        return {token: entry.logprob for token, entry in output.logprobs[0].items()}

    async def _result(self, runner: str, prompt: Tokens, asked: Any) -> Any:
        return [result async for result in self._request(runner, prompt, asked)][-1]

    async def _request(self, runner: str, prompt: Tokens, asked: Any) -> AsyncGenerator[Any]:
        if os.getpid() != self._process:
            raise BackendError("vLLM's engine can't be used after a fork. Load it in each process.")
        if not self._engines:
            raise BackendError("The model is closed.")
        if (engine := self._engines.get(runner)) is None:
            cause = "with writes=False" if runner == "generate" else "without layers to read"
            raise InputError(f"The model was loaded {cause}.")
        send = engine.generate if runner == "generate" else engine.encode
        request = tokens_input(list(prompt)), asked, uuid.uuid4().hex
        try:
            async with aclosing(send(*request, lora_request=self._lora)) as results:
                async for result in results:
                    yield result
        except Exception as error:
            raise BackendError(f"vLLM failed: {error}") from error
