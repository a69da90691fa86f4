"""Whether a scorer tells true from false: on twins, on RAGTruth, and in the words that it marks."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from lovec.cache import Cache
from lovec.evaluation.metrics import auroc, bootstrap, pooled, score_metrics
from lovec.evaluation.tables import Cell
from lovec.fitting.examples import Example
from lovec.fitting.report import PASS, Figures, Scored
from lovec.model import ConfidenceLM
from lovec.scorers.base import Score
from lovec.text.prompts import with_instruction
from lovec.types.statement import Span

_AT_ONCE = 12
_THRESHOLDS = np.arange(1, 20) / 20


def score_examples(
    lm: ConfidenceLM, examples: Sequence[Example], cache: Cache, label: str
) -> list[Scored]:
    """The rated sentences, with what `lm.tag` makes of them."""

    def tag(some: list[Example]) -> list[Any]:
        answers = lm.tag_batch(
            [with_instruction(example.messages, example.instruction) for example in some],
            # As one text where it splits into the rated sentences, so that its layout is read too.
            [example.answer if example.splits_as_rated else example.texts for example in some],
            contexts=[example.passages for example in some],
            progress=False,
        )
        return [[(s.confidence, [dict(span) for span in s.spans]) for s in a] for a in answers]

    found = cache.map(
        tag,
        examples,
        scope=["truth", lm.fingerprint, repr(lm.settings.calibrator)],
        key=lambda example: [example.messages, example.passages, example.answer, example.texts],
        chunk=_AT_ONCE,
        label=label,
    )
    return [
        Scored(example, sentence, Score(confidence, [Span(**span) for span in spans]))
        for example, scores in zip(examples, found, strict=True)
        for sentence, (confidence, spans) in zip(example.sentences, scores, strict=True)
        if sentence.factuality is not None
    ]


def rating_figures(scored: Sequence[Scored]) -> dict[str, Cell]:
    """Spearman, AUROC, Brier score and ECE."""
    answers = [[one.pair for one in answer] for answer in _answers(scored)]
    return {"answers": len(answers), "sentences": len(scored), **score_metrics(answers)}


def twin_figures(scored: Sequence[Scored]) -> dict[str, Cell]:
    """A false twin without a span counts as a miss."""
    items = [[one.pair for one in item] for _, item in groupby(scored, lambda s: s.example.group)]
    false = [one for one in scored if one.sentence.kind == "twin" and not one.sentence.factuality]
    worst = [(one.sentence, span) for one in false for span in one.score.spans[:1]]
    hits = sum(any(a < at.end and at.start < b for a, b in s.spans) for s, at in worst)
    shares = [(at.end - at.start) / len(s.text) for s, at in worst]
    figures = Figures.of(scored)
    return {
        "sentences": len(scored),
        "AUROC": pooled(items, auroc),
        f"false at {PASS}+": figures.false_passed,
        f"true at {PASS}+": figures.true_passed,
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


def best_thresholds(scored: Sequence[Scored]) -> tuple[float, float]:
    """The confidences below which to flag an answer, and a span, for the best F1 on `scored`."""

    def best(counts: Callable[[Sequence[Scored], float], np.ndarray]) -> float:
        return float(max(_THRESHOLDS, key=lambda threshold: _f1(counts(scored, threshold))))

    return best(_answer_counts), best(_character_counts)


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
