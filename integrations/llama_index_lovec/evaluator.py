"""`LoVeCEvaluator`: scores for an engine that keeps its own model."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.evaluation import BaseEvaluator, EvaluationResult
from pydantic import Field

from lovec import ConfidenceLM, InputError
from lovec.frameworks.options import FrameworkOptions
from lovec.model import ScorerLike
from lovec.retrieval import DEFAULT_THRESHOLD
from lovec.scorers.base import needs_passages
from lovec.types.passage import to_passages

_ANY_QUESTION = "What do the documents say?"


class ScoredResult(EvaluationResult):
    """An `EvaluationResult` with a JSON-ready dict for each sentence, in `statements`."""

    statements: list[dict[str, Any]] = Field(default_factory=list)


class LoVeCEvaluator(BaseEvaluator):
    """Scores each sentence of any model's response, against its nodes.

    The result's `score` is the confidence of the least sure claim, or None if there is no claim.
    `feedback` lists the claims under `threshold`, and it is `passing` if there are none.

    Args:
        lm: The model. Without it, `model` is loaded at first use.
        model: A name, folder or Hub id. By default, `lovec-3b`.
        scorer: As in `ConfidenceLM.from_pretrained`. With `evidence`, no LLM is loaded.
        threshold: The least confidence with which a claim passes.

    Example:
        >>> evaluator = LoVeCEvaluator(scorer="evidence")
        >>> evaluator.evaluate_response(query, engine.query(query)).passing
    """

    def __init__(
        self,
        lm: ConfidenceLM | None = None,
        *,
        model: str | None = None,
        scorer: ScorerLike = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        self.options = FrameworkOptions(lm=lm, model=model, scorer=scorer, threshold=threshold)
        self.threshold = threshold

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        """It has none."""

    def evaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> ScoredResult:
        """Score a text. `contexts` are strings, nodes or passages.

        What can't be judged gives an invalid result, since an error would end a batch.
        """
        lm, passages = self.options.load(), to_passages(contexts)
        invalid = partial(ScoredResult, query=query, response=response, invalid_result=True)
        if not str(response or "").strip():
            return invalid(
                invalid_reason="The response has no text. Of a stream that was read elsewhere, "
                "pass it to evaluate."
            )
        if not passages and needs_passages(lm.scorer):
            return invalid(invalid_reason="This scorer needs passages, and there are none.")
        answer = lm.tag(query or _ANY_QUESTION, response or "", context=passages)
        claims = [statement for statement in answer if statement.kind == "claim"]
        doubtful = [claim for claim in claims if claim.confidence < self.threshold]
        return ScoredResult(
            query=query,
            response=answer.text,
            contexts=[passage.text for passage in passages],
            score=min((claim.confidence for claim in claims), default=None),
            passing=not doubtful,
            feedback="\n".join(f"{claim.confidence:.2f}  {claim.text}" for claim in doubtful),
            statements=[statement.to_dict() for statement in answer],
        )

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> ScoredResult:
        """`evaluate`, without blocking the event loop."""
        return await asyncio.to_thread(self.evaluate, query, response, contexts)

    def evaluate_response(
        self, query: str | None = None, response: Any = None, **kwargs: Any
    ) -> ScoredResult:
        """Score a query or chat engine's response. An unread stream is read first."""
        if not hasattr(response, "source_nodes"):
            raise InputError(
                f"Give an engine's response, not {type(response).__name__}. Give evaluate a text."
            )
        if isinstance(response, StreamingResponse | AsyncStreamingResponse):
            str(response)
            return self.evaluate(query, response.response_txt, response.source_nodes)
        if getattr(response, "chat_stream", None) and not response.response:
            "".join(response.response_gen)
        return self.evaluate(query, response.response, response.source_nodes)

    async def aevaluate_response(
        self, query: str | None = None, response: Any = None, **kwargs: Any
    ) -> ScoredResult:
        """`evaluate_response`, without blocking the event loop."""
        if isinstance(response, AsyncStreamingResponse):
            response = await response.get_response()
        elif getattr(response, "achat_stream", None) and not response.response:
            _ = [delta async for delta in response.async_response_gen()]
        return await asyncio.to_thread(self.evaluate_response, query, response)
