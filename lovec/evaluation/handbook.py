"""Questions about a folder of documents: answered rightly, declined, or answered wrongly."""

import inspect
import re
import time
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, TypeAlias

from pydantic import BaseModel

from lovec.cache import Cache
from lovec.evaluation.tables import Cell
from lovec.model import ConfidenceLM
from lovec.retrieval.adaptive import AdaptiveRAG
from lovec.retrieval.grounded import INSTRUCTION
from lovec.text.prompts import Messages, with_instruction
from lovec.types.answer import Answer, Step
from lovec.types.passage import Passage

Outcome: TypeAlias = Literal["right", "declined", "wrong"]
Policy: TypeAlias = Callable[[Messages], Answer]


class HandbookQuestion(BaseModel):
    """A chat, and the patterns that a right answer must and must not match."""

    kind: str
    messages: Messages
    expect: list[str] = []
    reject: list[str] = []

    def outcome(self, answer: Answer) -> Outcome:
        """What became of it. Small talk is right if it was answered without a search."""
        if answer.declined:
            return "declined"
        if self.kind == "small_talk":
            return "right" if answer.text and not answer.searches else "wrong"

        def found(pattern: str) -> bool:
            return bool(re.search(pattern, answer.text, re.IGNORECASE))

        matches = all(map(found, self.expect)) and not any(map(found, self.reject))
        return "right" if matches and self.kind != "unanswerable" else "wrong"


class Result(NamedTuple):
    """One question under one policy."""

    question: HandbookQuestion
    answer: Answer
    seconds: float
    cpu_seconds: float


def policies(
    lm: ConfidenceLM, retriever: Callable[[str], Sequence[Passage]], max_new_tokens: int
) -> dict[str, Policy]:
    """Grounded answers, and two baselines that search once and show whatever the model writes.

    A baseline counts as declining if it opens with a refusal. `instructed` has the grounded prompt.
    """

    def plain(messages: Messages, instruction: str = "") -> Answer:
        query, asked = messages[-1]["content"], with_instruction(messages, instruction)
        answer = lm.generate(asked, context=retriever(query), max_new_tokens=max_new_tokens)
        answer.trace.append(Step(draft=None, query=query, result=None))
        answer.declined = next((s.kind for s in answer if s.kind != "no_claim"), "") == "refusal"
        return answer

    rag = AdaptiveRAG(lm, retriever, grounded=True)
    return {
        "grounded": lambda messages: rag.generate(messages, max_new_tokens=max_new_tokens),
        "plain": plain,
        "instructed": lambda messages: plain(messages, INSTRUCTION),
    }


def code_digest() -> str:
    """A cache key that changes with the prompts and rules of retrieval."""
    files = sorted(Path(inspect.getfile(AdaptiveRAG)).parent.glob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def run(
    lm: ConfidenceLM, policy: Policy, question: HandbookQuestion, cache: Cache, scope: object
) -> Result:
    """Answer a question on its own and time that, unless the cache has it."""

    def timed(_: object) -> list[object]:
        lm.generate("Hello.", max_new_tokens=2)  # Starts the engine, and drops what it has read.
        start, cpu_start = time.perf_counter(), time.process_time()
        answer = policy(question.messages).to_dict()
        return [[answer, time.perf_counter() - start, time.process_time() - cpu_start]]

    ((answer, *seconds),) = cache.map(timed, [question.messages], scope=scope, chunk=1)
    return Result(question, Answer.from_dict(answer), *seconds)


def summarize(results: Sequence[Result]) -> dict[str, Cell]:
    """One policy's counts. Its times leave small talk out, which would favour not searching."""
    asked = [result for result in results if result.question.kind != "small_talk"]
    groups = {
        "Answerable, right": ("right", [r for r in asked if r.question.kind != "unanswerable"]),
        "Unanswerable, declined": (
            "declined",
            [r for r in asked if r.question.kind == "unanswerable"],
        ),
        "Wrong answers shown": ("wrong", asked),
        "Small talk, no search": ("right", [r for r in results if r not in asked]),
    }
    counts: dict[str, Cell] = {
        f"{name} (of {len(group)})": sum(r.question.outcome(r.answer) == outcome for r in group)
        for name, (outcome, group) in groups.items()
    }
    return counts | {
        "Seconds": fmean([result.seconds for result in asked] or [0]),
        "CPU seconds": fmean([result.cpu_seconds for result in asked] or [0]),
    }
