"""Answering the same questions under each retrieval policy, all through `AdaptiveRAG`'s loop."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel

from lovec.cache import Cache
from lovec.errors import InputError
from lovec.model import ConfidenceLM
from lovec.retrieval.adaptive import DEFAULT_THRESHOLD, AdaptiveRAG
from lovec.types.passage import Passage
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_lines
from lovec.types.statement import Statement

NEVER, ALWAYS, RANDOM, TOKEN = "never", "always", "random", "token probability"
POLICIES = (NEVER, ALWAYS, "default", RANDOM, TOKEN)


def confidence_policy(threshold: float) -> str:
    """The name of our own policy at a threshold."""
    return f"confidence < {threshold:g}"


class Signal(NamedTuple):
    """What a trigger may know of a draft. `draw` is uniform, and fixed by entity and position."""

    confidence: float
    least_logprob: float
    draw: float


Trigger: TypeAlias = Callable[[Signal], bool]


class Run(BaseModel):
    """One answer under one policy. A sentence cut off by the token limit is left out."""

    policy: str
    setup: str
    entity: str
    question: str
    sentences: list[str]
    confidences: list[float]
    decisions: list[tuple[Signal, bool]]
    searches: int
    prompt_tokens: int
    seconds: float


class _TriggeredRAG(AdaptiveRAG):
    def __init__(self, bench: "Benchmark", trigger: Trigger, entity: str) -> None:
        super().__init__(bench.lm, bench.retriever)
        self.trigger = trigger
        self.draws = random.Random(entity)
        self.decisions: list[tuple[Signal, bool]] = []

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        if draft.kind == "no_claim":
            return False
        confidence = 0 if draft.kind == "refusal" else draft.confidence
        signal = Signal(confidence, least_logprob, self.draws.random())
        self.decisions.append((signal, self.trigger(signal)))
        return self.decisions[-1][1]


class _SharedClock:
    """Time as one answer of a batch uses it: each second is split among those under way."""

    def __init__(self) -> None:
        self._share, self._active, self._since = 0.0, 0, time.perf_counter()

    def tick(self, joining: int) -> float:
        now = time.perf_counter()
        self._share += (now - self._since) / self._active if self._active else 0
        self._active, self._since = self._active + joining, now
        return self._share


@dataclass
class Benchmark:
    """Runs policies. Answers are cached beside `file`, so that a stopped benchmark resumes.

    Attributes:
        file: Gets the answers of the policies that were run, for people to read.
        setup: Describes the model and retriever. A file from another setup is refused.
        scope: All else that the answers depend on, such as the articles.
    """

    lm: ConfidenceLM
    retriever: Callable[[str], list[Passage]]
    rows: Sequence[RatedAnswer]
    file: Path
    _: KW_ONLY
    setup: str
    max_new_tokens: int
    batch_size: int
    scope: object = None

    def __post_init__(self) -> None:
        self.setup += f", {self.max_new_tokens} new tokens"
        if self.batch_size < 1:
            raise InputError(f"batch_size must be 1 or more, not {self.batch_size}.")
        stored = read_lines(self.file, Run) if self.file.exists() else []
        if other := next((run.setup for run in stored if run.setup != self.setup), None):
            raise InputError(f"{self.file} is from another setup ({other}). Use another folder.")
        self.runs: list[Run] = stored
        # Version 0.1 had no cache, and kept its answers in the file alone.
        self._uncached = [] if (self.file.parent / "cache").exists() else list(stored)

    def run_all(self, thresholds: Sequence[float], policies: Sequence[str] = POLICIES) -> None:
        """Run the default policy and the others. Rival triggers fire as often as it does."""
        self.runs = []
        if NEVER in policies:
            self._run(NEVER, "draw", 0)
        ours = self._run(confidence_policy(DEFAULT_THRESHOLD), "confidence", DEFAULT_THRESHOLD)
        decisions = [decision for run in ours for decision in run.decisions]
        fired = sum(searched for _, searched in decisions)
        limit = [*sorted(signal.least_logprob for signal, _ in decisions), 0.0][fired]
        for policy, trigger in {
            ALWAYS: ("draw", 0),
            RANDOM: ("draw", fired / max(len(decisions), 1)),
            TOKEN: ("least_logprob", limit),
        }.items():
            if policy in policies:
                self._run(policy, *trigger)
        for threshold in dict.fromkeys(t for t in thresholds if t != DEFAULT_THRESHOLD):
            self._run(confidence_policy(threshold), "confidence", threshold)

    def _run(self, policy: str, field: str, limit: float) -> list[Run]:
        """A policy that searches when one field of the signal is under a limit."""

        async def answer(rows: list[RatedAnswer]) -> list[dict[str, Any]]:
            clock, trigger = _SharedClock(), lambda signal: getattr(signal, field) < limit
            runs = await asyncio.gather(*(self._answer(policy, trigger, r, clock) for r in rows))
            return [run.model_dump() for run in runs]

        found = Cache(self.file.parent / "cache").map(
            lambda rows: asyncio.run(answer(rows)),
            self.rows,
            key=lambda row: [row.entity, row.question],
            scope=["retrieval", self.setup, self.scope, policy, limit],
            chunk=self.batch_size,
            label=policy,
        )
        self.runs += (runs := list(map(Run.model_validate, found)))
        kept = [*self.runs, *(run for run in self._uncached if run not in self.runs)]
        self.file.write_text("".join(f"{run.model_dump_json()}\n" for run in kept), "utf-8")
        return runs

    async def _answer(
        self, policy: str, trigger: Trigger, row: RatedAnswer, clock: _SharedClock
    ) -> Run:
        for run in self._uncached:
            if (run.policy, run.question) == (policy, row.question):
                return run
        # Decoding is greedy, so a trigger that decides as an earlier one did gets its answer.
        for run in self.runs:
            alike = run.question == row.question and ALWAYS not in (policy, run.policy)
            if alike and all(trigger(signal) == searched for signal, searched in run.decisions):
                return run.model_copy(update={"policy": policy})
        start = clock.tick(+1)
        rag = _TriggeredRAG(self, trigger, row.entity)
        context = self.retriever(row.question) if policy == ALWAYS else None
        answer = await rag.agenerate(
            row.question, context=context, max_new_tokens=self.max_new_tokens
        )
        whole = [statement for statement in answer if not statement.truncated]
        return Run(
            policy=policy,
            setup=self.setup,
            entity=row.entity,
            question=row.question,
            sentences=[statement.text for statement in whole],
            confidences=[statement.confidence for statement in whole],
            decisions=rag.decisions,
            searches=answer.searches + (policy == ALWAYS),
            prompt_tokens=answer.usage.input_tokens,
            seconds=clock.tick(-1) - start,
        )
