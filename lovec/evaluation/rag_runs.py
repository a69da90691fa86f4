"""Answering the same questions under each retrieval policy, all through `AdaptiveRAG`'s loop."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from pydantic import BaseModel
from tqdm.auto import tqdm

from lovec.errors import InputError
from lovec.model import ConfidenceLM
from lovec.retrieval.adaptive import DEFAULT_THRESHOLD, AdaptiveRAG
from lovec.types.rated import RatedAnswer
from lovec.types.records import read_lines
from lovec.types.statement import Passage, Statement

NEVER, ALWAYS, RANDOM, TOKEN = "never", "always", "random", "token probability"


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
        signal = Signal(draft.confidence, least_logprob, self.draws.random())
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


class Benchmark:
    """Runs policies, and appends each answer to `file` so that a stopped benchmark resumes.

    Args:
        setup: Describes the model and retriever. A file from another setup is refused.
    """

    def __init__(
        self,
        lm: ConfidenceLM,
        retriever: Callable[[str], list[Passage]],
        rows: Sequence[RatedAnswer],
        file: Path,
        *,
        setup: str,
        max_new_tokens: int,
        batch_size: int,
    ) -> None:
        self.lm, self.retriever, self.rows, self.file = lm, retriever, rows, file
        self.setup = f"{setup}, {max_new_tokens} new tokens"
        self.max_new_tokens, self.batch_size = max_new_tokens, batch_size
        self.runs = read_lines(file, Run) if file.exists() else []
        if other := next((run.setup for run in self.runs if run.setup != self.setup), None):
            raise InputError(f"{file} is from another setup ({other}). Use another output folder.")

    def run_all(self, thresholds: Sequence[float]) -> None:
        """Run every policy. The rival triggers fire as often as ours does at the default."""
        self._run(NEVER, lambda _: False)
        ours = self._run_ours(DEFAULT_THRESHOLD)
        self._run(ALWAYS, lambda _: False)
        decisions = [decision for run in ours for decision in run.decisions]
        fired = sum(searched for _, searched in decisions)
        limit = [*sorted(signal.least_logprob for signal, _ in decisions), 0.0][fired]
        self._run(RANDOM, lambda signal: signal.draw < fired / max(len(decisions), 1))
        self._run(TOKEN, lambda signal: signal.least_logprob < limit)
        for threshold in thresholds:
            self._run_ours(threshold)

    def _run_ours(self, threshold: float) -> list[Run]:
        return self._run(confidence_policy(threshold), lambda s: s.confidence < threshold)

    def _run(self, policy: str, trigger: Trigger) -> list[Run]:
        done = {run.question for run in self.runs if run.policy == policy}
        waiting = iter(tqdm([row for row in self.rows if row.question not in done], desc=policy))
        clock = _SharedClock()

        async def work() -> None:
            for row in waiting:
                run = self._same_run(policy, trigger, row)
                self._keep(run or await self._answer(policy, trigger, row, clock))

        async def work_in_parallel() -> None:
            await asyncio.gather(*(work() for _ in range(self.batch_size)))

        asyncio.run(work_in_parallel())
        return [run for run in self.runs if run.policy == policy]

    def _same_run(self, policy: str, trigger: Trigger, row: RatedAnswer) -> Run | None:
        """Decoding is greedy, so a trigger that decides as an earlier one did gets its answer."""
        for run in self.runs:
            alike = run.question == row.question and ALWAYS not in (policy, run.policy)
            if alike and all(trigger(signal) == searched for signal, searched in run.decisions):
                return run.model_copy(update={"policy": policy})
        return None

    async def _answer(
        self, policy: str, trigger: Trigger, row: RatedAnswer, clock: _SharedClock
    ) -> Run:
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

    def _keep(self, run: Run) -> None:
        self.runs.append(run)
        with self.file.open("a", encoding="utf-8") as lines:
            lines.write(run.model_dump_json() + "\n")
