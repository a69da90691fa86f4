"""Fitting the heads that decide whether to search, and whether passages answer a question."""

import random
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from lovec.backends.view import Model
from lovec.checkpoints.checkpoint import RETRIEVAL_FILE
from lovec.data.bundled import bundled_path
from lovec.fitting.regression import Fit, classifier
from lovec.fitting.states import read_each
from lovec.retrieval.heads import save_weights
from lovec.retrieval.queries import recent_chat
from lovec.retrieval.readers import read_states
from lovec.scorers.base import Claim
from lovec.text.prompts import to_messages
from lovec.types.records import read_lines

_TOKENS_OF_A_QUESTION = 25
_FEWEST_QUESTIONS = 60


class Example(NamedTuple):
    """What a reader is given, and the right verdict of each head that learns from it.

    Attributes:
        group: Examples with the same group are held out together.
    """

    claim: Claim
    labels: dict[str, bool]
    group: str


class SearchQuestion(BaseModel):
    """A line of `data/search_questions.jsonl`."""

    question: str
    history: list[dict[str, Any]] = []
    kind: str
    split: str
    needs_search: bool
    reference: str = ""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The chat that ends in the question."""
        return [*self.history, {"role": "user", "content": self.question}]

    def example(self) -> Example:
        """The question as the heads `needs_search` and `small_talk` learn from it."""
        labels = {"needs_search": self.needs_search, "small_talk": "small_talk" in self.kind}
        return Example(Claim("", to_messages(recent_chat(self.messages))), labels, self.question)


def search_questions(*splits: str) -> list[SearchQuestion]:
    """Return the bundled questions that do and don't need a search, of these splits, shuffled."""
    rows = read_lines(bundled_path("data/search_questions.jsonl"), SearchQuestion)
    rows = [row for row in rows if row.split in splits]
    return random.Random(0).sample(rows, len(rows))


def fit_retrieval(reader: Model, folder: Path, tokens: int, *, progress: bool = True) -> None:
    """Fit the heads `needs_search` and `small_talk` for a model, and save them beside its probe.

    Args:
        tokens: About how many tokens to read, if there are that many.
    """
    count = max(tokens // _TOKENS_OF_A_QUESTION, _FEWEST_QUESTIONS)
    examples = [row.example() for row in search_questions("train", "dev", "documents")[:count]]
    fits = fit_examples(examples, read_examples(reader, examples, progress=progress))
    save_weights({name: fit.weights for name, fit in fits.items()}, folder / RETRIEVAL_FILE)


def read_examples(reader: Model, examples: Sequence[Example], *, progress: bool) -> np.ndarray:
    """Return a row of the model's states for each example."""

    def read(example: Example) -> Awaitable[np.ndarray]:
        return read_states(reader, replace(example.claim, memory={}))  # Its KV cache is let go.

    return np.stack(read_each(read, examples, progress=progress))


def fit_examples(examples: Sequence[Example], rows: np.ndarray) -> dict[str, Fit]:
    """Fit each head that the examples have labels for. The fits give log-odds."""
    groups = np.unique([example.group for example in examples], return_inverse=True)[1]
    return {
        name: classifier(rows, np.array([e.labels[name] for e in examples]), groups, penalty=0.3)
        for name in examples[0].labels
    }
