"""From the methods' predictions on rated answers to the tables of a report."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean
from typing import TypeAlias

import numpy as np

from lovec import metrics
from lovec.calibration.calibrator import Calibrator
from lovec.calibration.guarantee import Guarantee, Pairs, surest_false
from lovec.errors import InputError
from lovec.evaluation.methods import OURS, Predictions
from lovec.evaluation.tables import Cell, Table
from lovec.metrics import Estimate, pooled
from lovec.types.rated import RatedAnswer

SPLITS = 1000

Metrics: TypeAlias = Mapping[str, Callable[..., float]]

_ERRORS: Metrics = {"Brier": metrics.brier, "ECE": metrics.ece}
HEADLINE: Metrics = {"Spearman": metrics.spearman, **_ERRORS}
_RANKING: Metrics = {
    "Spearman": metrics.spearman,
    "AUROC": metrics.auroc,
    "Surest 25%": partial(metrics.kept_factuality, share=0.25),
    "Surest 50%": partial(metrics.kept_factuality, share=0.5),
}
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Scored:
    """One method's predictions on some rated answers, and the calibrator fitted for it on dev."""

    rows: Sequence[RatedAnswer]
    predictions: Sequence[Predictions]
    calibrator: Calibrator | None = None

    @cached_property
    def pairs(self) -> list[Pairs]:
        """Each answer's (confidence, rating) pairs."""
        return [row.pair(p.confidences) for row, p in zip(self.rows, self.predictions, strict=True)]

    @cached_property
    def after_calibration(self) -> "Scored":
        """With the calibrator applied, if there is one."""
        weighed = [[(c, None) for c in p.confidences] for p in self.predictions]
        return Scored(self.rows, [Predictions.of(answer, self.calibrator) for answer in weighed])

    @cached_property
    def likeliest(self) -> "Scored | None":
        """With the likeliest score as the confidence, if the method has the scores' chances."""
        if not any(p.distributions for p in self.predictions):
            return None
        modes = [
            Predictions([int(np.argmax(d)) / 10 for d in p.distributions]) if p.distributions else p
            for p in self.predictions
        ]
        return Scored(self.rows, modes)

    @property
    def levels(self) -> list[list[list[float]]]:
        """For each answer's rated sentences: the rating, then the probabilities of the levels."""
        return [
            [
                [rating / 10, *(p.distributions[i] if p.distributions else metrics.spread([c])[0])]
                for i, (c, rating) in enumerate(zip(p.confidences, row.ratings, strict=True))
                if c is not None and rating is not None
            ]
            for row, p in zip(self.rows, self.predictions, strict=True)
        ]


def ranking_table(methods: Mapping[str, Scored]) -> Table:
    """How well each method orders sentences. Calibration changes none of this."""
    rows: dict[str, dict[str, Cell]] = {
        name: {
            "Sentences": sum(map(len, scored.pairs)),
            **_figures(scored, _RANKING),
            **_minus_ours(name, methods, {"Spearman": metrics.spearman}, f" minus {OURS}'s"),
        }
        for name, scored in methods.items()
    }
    note = "AUROC takes ratings from 7 as true. Surest 25% is the factuality of that quarter."
    return Table("Method", rows, note)


def calibration_table(methods: Mapping[str, Scored]) -> Table:
    """How near each method's confidences are to the ratings, raw and after calibration."""
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in methods.items():
        rows[name] = {
            **_figures(scored, _ERRORS),
            "ECE-M": pooled(scored.levels, lambda r, *p: metrics.ece_m(np.transpose(p), r)),
        }
        if scored.calibrator:
            rows[name] |= _figures(scored.after_calibration, _ERRORS, ", calibrated")
    note = (
        "ECE-M is of the 11 scores' probabilities, which no calibrator touches. For a method with "
        "none, the confidence is split between the two nearest scores."
    )
    return Table("Method", rows, note)


def paired_table(methods: Mapping[str, Scored]) -> Table:
    """Each method's errors minus ours, on the sentences that both score."""
    rows = {name: _minus_ours(name, methods, _ERRORS) for name in methods}
    calibrated = {name: s.after_calibration for name, s in methods.items() if s.calibrator}
    for name in calibrated:
        rows[name] |= _minus_ours(name, calibrated, _ERRORS, ", calibrated")
    return Table(
        "Method",
        {name: row for name, row in rows.items() if row},
        f"Paired. Under 0, the method is better than {OURS}.",
    )


def likeliest_table(methods: Mapping[str, Scored]) -> Table:
    """The tags as the paper reads them: the likeliest score, where we take the scores' mean."""
    modes = {name: scored.likeliest for name, scored in methods.items() if scored.likeliest}
    rows = {
        name: _figures(scored, HEADLINE) | _minus_ours(name, modes, HEADLINE, f" minus {OURS}'s")
        for name, scored in modes.items()
    }
    return Table("Method", rows, "The confidence is the score that greedy decoding would write.")


def order_table(methods: Mapping[str, Scored]) -> Table:
    """Whether the 11 scores' probabilities fall off on both sides of the likeliest."""
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in methods.items():
        if answers := [p.distributions for p in scored.predictions if p.distributions]:
            shapes = [[(is_in_order(d), max(d)) for d in answer] for answer in answers]
            rows[name] = {
                "In order": pooled(shapes, lambda in_order, _: in_order.mean()),
                "Likeliest score's probability": pooled(shapes, lambda _, top: top.mean()),
            }
    return Table("Method", rows, "In order: no score is likelier than one nearer to the likeliest.")


def is_in_order(distribution: Sequence[float]) -> bool:
    """Whether probabilities rise to their peak and then fall, but for rises under 0.001."""
    steps, peak = np.diff(distribution), int(np.argmax(distribution))
    return bool((steps[:peak] > -_NEGLIGIBLE).all() and (steps[peak:] < _NEGLIGIBLE).all())


def filter_table(scored: Scored) -> Table:
    """What `Answer.filter` keeps at a few thresholds."""

    def kept(threshold: float) -> dict[str, Cell]:
        return {
            "Kept": pooled(scored.pairs, lambda c, _: (c >= threshold).mean()),
            "Factuality": pooled(scored.pairs, lambda c, r: r[c >= threshold].mean()),
        }

    return Table("Threshold", {f"{t:g}": kept(t) for t in (0, 0.5, 0.7, 0.9)})


def guarantee_table(scored: Scored) -> Table:
    """The guarantee, checked. Levels that the answers are too few for are left out."""
    rows = {}
    for level, false_below in ((0.9, 5), (0.9, 7), (0.8, 5), (0.95, 5)):
        with suppress(InputError):
            name = f"{level:.0%} of answers, false below {false_below}"
            rows[name] = check_guarantee(scored.pairs, level, false_below)
    note = (
        f"Means over {SPLITS:,} random splits: the threshold from one half, checked on the other."
    )
    return Table("Promise", rows, note)


def check_guarantee(answers: Sequence[Pairs], level: float, false_below: float) -> dict[str, float]:
    """Fit a threshold on half of the answers and try it on the rest, over many random splits."""
    answers, draws, trials = [pairs for pairs in answers if pairs], random.Random(0), []
    for _ in range(SPLITS):
        shuffled, half = draws.sample(answers, len(answers)), len(answers) // 2
        threshold, rest = (
            Guarantee.fit(shuffled[:half], level, false_below).threshold,
            shuffled[half:],
        )
        clean = fmean(surest_false(pairs, false_below) < threshold for pairs in rest)
        kept = fmean(confidence >= threshold for pairs in rest for confidence, _ in pairs)
        trials.append((clean, kept, threshold))
    names = ("Answers with no false sentence kept", "Sentences kept", "Threshold")
    return dict(zip(names, np.mean(trials, axis=0).tolist(), strict=True))


def writing_table(ours: Sequence[RatedAnswer], base: Sequence[RatedAnswer]) -> Table:
    """Whether the model, tags aside, writes as well as its base."""
    rows: dict[str, dict[str, Cell]] = {
        name: {
            "Factuality": metrics.bootstrap(side, _factuality),
            "Ended by themselves": fmean(bool(row.complete) for row in side),
            "Words": round(fmean(len(row.answer.split()) for row in side)),
        }
        for name, side in ((OURS, ours), ("base model", base))
    }
    rows[OURS]["Minus the base model's"] = metrics.bootstrap(
        list(zip(ours, base, strict=True)),
        lambda some: _factuality([a for a, _ in some]) - _factuality([b for _, b in some]),
    )
    return Table("Writer", rows, "Factuality is the mean rating of all sentences.")


def _factuality(rows: Sequence[RatedAnswer]) -> float:
    ratings = [rating / 10 for row in rows for rating in row.ratings if rating is not None]
    return fmean(ratings) if ratings else math.nan


def _figures(scored: Scored, which: Metrics, suffix: str = "") -> dict[str, Cell]:
    return {title + suffix: pooled(scored.pairs, metric) for title, metric in which.items()}


def _minus_ours(
    name: str, methods: Mapping[str, Scored], which: Metrics, suffix: str = ""
) -> dict[str, Cell]:
    """A method's figures minus ours. There are none for ours, or if ours is not among them."""
    return {
        title + suffix: paired_difference(methods[name], methods[OURS], metric)
        for title, metric in which.items()
        if name != OURS and OURS in methods
    }


def paired_difference(scored: Scored, over: Scored, metric: Callable[..., float]) -> Estimate:
    """Return a metric of `scored` minus that of `over`, on the sentences that both score."""
    answers = [
        [
            (first, second, rating / 10)
            for first, second, rating in zip(a.confidences, b.confidences, row.ratings, strict=True)
            if first is not None and second is not None and rating is not None
        ]
        for row, a, b in zip(scored.rows, scored.predictions, over.predictions, strict=True)
    ]
    return pooled(answers, lambda a, b, r: metric(a, r) - metric(b, r))
