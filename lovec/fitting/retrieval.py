"""Fitting the heads that decide whether to search."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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

PENALTY = 0.3
_TOKENS_OF_A_QUESTION = 25
_FEWEST_QUESTIONS = 60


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

    @property
    def claim(self) -> Claim:
        """What the heads `needs_search` and `small_talk` read of it."""
        return Claim("", to_messages(recent_chat(self.messages)))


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
    questions = search_questions("train", "dev", "documents")[:count]
    rows = read_each(lambda asked: read_states(reader, asked.claim), questions, progress=progress)
    fits = fit_search_heads(questions, np.stack(rows))
    save_weights({name: fit.weights for name, fit in fits.items()}, folder / RETRIEVAL_FILE)


def fit_search_heads(questions: Sequence[SearchQuestion], rows: np.ndarray) -> dict[str, Fit]:
    """Fit `needs_search` and `small_talk` on a row for each question. The fits give log-odds."""
    labels = {
        "needs_search": np.array([asked.needs_search for asked in questions]),
        "small_talk": np.array(["small_talk" in asked.kind for asked in questions]),
    }
    each = np.arange(len(rows))
    return {name: classifier(rows, truth, each, penalty=PENALTY) for name, truth in labels.items()}
