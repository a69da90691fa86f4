"""Checks of a trained model: do its scores match ratings, and does it still write as before?"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from lovec.answer import Answer
from lovec.backends.base import Sampling
from lovec.evaluation.metrics import score_metrics
from lovec.evaluation.plain import load_base, write_plain
from lovec.model import ConfidenceLM
from lovec.rated import RatedAnswer


def rated_pairs(lm: ConfidenceLM, rows: Sequence[RatedAnswer]) -> list[list[tuple[float, float]]]:
    """(confidence, rating) for each row's rated sentences, by iterative tagging."""
    answers = lm.tag_batch(
        [row.question for row in rows],
        [[sentence.text for sentence in row.sentences] for row in rows],
        contexts=[row.passages for row in rows],
    )
    return [
        [
            (statement.confidence, sentence.factuality / 10)
            for statement, sentence in zip(answer, row.sentences, strict=True)
            if sentence.factuality is not None
        ]
        for answer, row in zip(answers, rows, strict=True)
    ]


def check_scores(lm: ConfidenceLM, rows: Sequence[RatedAnswer]) -> dict[str, dict[str, Any]]:
    """The metrics of iterative tagging for each kind of row that there is."""
    kinds: dict[str, list[list[tuple[float, float]]]] = {}
    for row, pairs in zip(rows, rated_pairs(lm, rows), strict=True):
        names = ["bios" if row.source == "bios" else "closed book"]
        if row.context:
            names = ["with context", *(["wrong passage"] * (row.context_relevant is False))]
        for name in names:
            kinds.setdefault(name, []).append(pairs)
    return {name: _summary(answers) for name, answers in kinds.items()}


def _summary(answers: list[list[tuple[float, float]]]) -> dict[str, Any]:
    pairs = [pair for answer in answers for pair in answer]
    wrong = [confidence for confidence, rating in pairs if rating <= 0.3]
    return {
        "sentences": len(pairs),
        **{name: str(estimate) for name, estimate in score_metrics(answers).items()},
        "wrong sentences": len(wrong),
        "their mean confidence": round(fmean(wrong), 3) if wrong else None,
        "those at 0.6 or more": sum(confidence >= 0.6 for confidence in wrong),
    }


def check_writing(
    lm: ConfidenceLM, questions: Sequence[str], max_new_tokens: int
) -> tuple[dict[str, Any], list[Answer]]:
    """Compare greedy answers with those that the base model writes when nobody asks for tags."""
    prompts = [lm.prompter.render(question) for question in questions]
    plain = write_plain(load_base(lm), prompts, [Sampling(max_new_tokens)] * len(prompts))
    answers = lm.generate_batch(questions, max_new_tokens=max_new_tokens, batch_size=64)
    sides = {"tagged": [(a.text, a.truncated) for a in answers], "base": plain}
    summary = {
        side: {
            "ended by themselves": sum(not cut_off for _, cut_off in texts),
            "mean words": round(fmean(len(text.split()) for text, _ in texts), 1),
        }
        for side, texts in sides.items()
    }
    return {"questions": len(questions), **summary}, answers
