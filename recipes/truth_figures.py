"""Whether a scorer tells true from false: on twins, on RAGTruth, and in the words that it marks."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lovec.calibration.calibrator import Calibrator
from lovec.evaluation.tables import Cell
from lovec.fitting.examples import Example, Sentence
from lovec.fitting.report import PASS, Figures
from lovec.fitting.states import read_each
from lovec.metrics import auroc, bootstrap, pooled, score_metrics
from lovec.scorers.base import Score, Scorer
from lovec.scorers.running import run_scorer

_THRESHOLDS = np.arange(1, 20) / 20


class Scored(NamedTuple):
    """A rated sentence, its answer, and its score."""

    example: Example
    sentence: Sentence
    score: Score

    @property
    def pair(self) -> tuple[float, float]:
        """Its confidence and its rating, both from 0 to 1."""
        return self.score.confidence, (self.sentence.factuality or 0) / 10


def score_examples(
    scorer: Scorer, calibrator: Calibrator | None, examples: Sequence[Example]
) -> list[Scored]:
    """Return the rated sentences, each scored in its answer as `tag` would score it."""

    async def score(example: Example) -> list[Scored]:
        return [
            Scored(example, sentence, await run_scorer(scorer, claim, calibrator))
            for sentence, claim in zip(example.sentences, example.claims(), strict=True)
            if sentence.factuality is not None
        ]

    return [one for answer in read_each(score, examples) for one in answer]


def label_figures(scored: Sequence[Scored]) -> dict[str, Cell]:
    """AUROC, and the shares that pass. Answers to one question must be neighbours."""
    items = [[one.pair for one in item] for _, item in groupby(scored, lambda s: s.example.group)]
    figures = Figures.of([one.pair for one in scored])
    return {
        "sentences": len(scored),
        "AUROC": pooled(items, auroc),
        f"false at {PASS}+": figures.false_passed,
        f"true at {PASS}+": figures.true_passed,
    }


def rating_figures(scored: Sequence[Scored]) -> dict[str, Cell]:
    """Spearman, AUROC, Brier score and ECE."""
    answers = [[one.pair for one in answer] for answer in _answers(scored)]
    return {"answers": len(answers), "sentences": len(scored), **score_metrics(answers)}


def twin_figures(scored: Sequence[Scored]) -> dict[str, Cell]:
    """`label_figures`, and how often a false twin's worst span touches its wrong words."""
    false = [one for one in scored if one.sentence.kind == "twin" and not one.sentence.factuality]
    worst = [(one.sentence, span) for one in false for span in one.score.spans[:1]]
    hits = sum(any(a < at.end and at.start < b for a, b in s.spans) for s, at in worst)
    shares = [(at.end - at.start) / len(s.text) for s, at in worst]
    return {
        **label_figures(scored),
        "worst span hits": hits / max(len(false), 1),
        "its share of the sentence": sum(shares) / max(len(shares), 1),
    }


def ragtruth_figures(
    scored: Sequence[Scored], answer_threshold: float, span_threshold: float
) -> dict[str, Cell]:
    """Intervals are over questions, whose answers must be neighbours."""
    questions = [list(some) for _, some in groupby(scored, lambda one: one.example.group)]
    answers = [_answer_counts(some, answer_threshold) for some in questions]
    characters = [_character_counts(some, span_threshold) for some in questions]
    return {
        "answers": len(_answers(scored)),
        "sentences": len(scored),
        "sentence AUROC": pooled([[one.pair for one in some] for some in questions], auroc),
        "answer F1": bootstrap(answers, lambda some: _f1(np.sum(some, axis=0))),
        "span F1": bootstrap(characters, lambda some: _f1(np.sum(some, axis=0))),
    }


def best_threshold(scored: Sequence[Scored]) -> float:
    """The confidence below which to flag an answer, for the best F1 on `scored`."""
    return float(max(_THRESHOLDS, key=lambda threshold: _f1(_answer_counts(scored, threshold))))


def _answers(scored: Sequence[Scored]) -> list[list[Scored]]:
    return [list(answer) for _, answer in groupby(scored, lambda one: id(one.example))]


def _answer_counts(scored: Sequence[Scored], threshold: float) -> np.ndarray:
    """An answer is wrong if any sentence is, and flagged if any is below the threshold."""
    least = np.array([np.min([one.pair for one in answer], axis=0) for answer in _answers(scored)])
    flagged, wrong = least[:, 0] < threshold, least[:, 1] < PASS
    return np.array([(flagged & wrong).sum(), flagged.sum(), wrong.sum()])


def _character_counts(scored: Sequence[Scored], threshold: float) -> np.ndarray:
    counts = np.zeros(3)
    for _, sentence, score in scored:
        spans = [span for span in score.spans if span.confidence < threshold]
        flagged = {i for span in spans for i in range(span.start, span.end)}
        wrong = {i for start, end in sentence.spans for i in range(start, end)}
        counts += len(flagged & wrong), len(flagged), len(wrong)
    return counts


def _f1(counts: np.ndarray) -> float:
    """From how many are rightly flagged, how many are flagged, and how many are wrong."""
    both, flagged, wrong = counts
    return float(2 * both / max(flagged + wrong, 1))
