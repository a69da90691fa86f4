"""From the methods' predictions on rated answers to the tables of a report."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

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

    @property
    def calibrated(self) -> list[Pairs]:
        """The pairs after calibration, or none without a calibrator."""
        return self.after_calibration.pairs if self.calibrator else []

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
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in methods.items():
        pairs = scored.pairs
        rows[name] = {
            "Sentences": sum(map(len, pairs)),
            "Spearman": pooled(pairs, metrics.spearman),
            "AUROC": pooled(pairs, metrics.auroc),
            "Surest 25%": pooled(pairs, partial(metrics.kept_factuality, share=0.25)),
            "Surest 50%": pooled(pairs, partial(metrics.kept_factuality, share=0.5)),
        }
        if name != OURS and OURS in methods:
            rows[name][f"Spearman minus {OURS}'s"] = paired_difference(
                scored, methods[OURS], metrics.spearman
            )
    note = "AUROC takes ratings from 7 as true. Surest 25% is the factuality of that quarter."
    return Table("Method", rows, note)


def calibration_table(methods: Mapping[str, Scored]) -> Table:
    """How near each method's confidences are to the ratings, raw and after calibration."""
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in methods.items():
        rows[name] = {
            "Brier": pooled(scored.pairs, metrics.brier),
            "ECE": pooled(scored.pairs, metrics.ece),
            "ECE-M": pooled(scored.levels, lambda r, *p: metrics.ece_m(np.transpose(p), r)),
        }
        if scored.calibrator:
            rows[name]["Brier, calibrated"] = pooled(scored.calibrated, metrics.brier)
            rows[name]["ECE, calibrated"] = pooled(scored.calibrated, metrics.ece)
    note = (
        "ECE-M is of the 11 scores' probabilities, which no calibrator touches. For a method with "
        "none, the confidence is split between the two nearest scores."
    )
    return Table("Method", rows, note)


def paired_table(methods: Mapping[str, Scored]) -> Table:
    """Each method's errors minus ours, on the sentences that both score."""
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in methods.items():
        if name == OURS or (ours := methods.get(OURS)) is None:
            continue
        sides = {"": (scored, ours)}
        if scored.calibrator and ours.calibrator:
            sides[", calibrated"] = scored.after_calibration, ours.after_calibration
        rows[name] = {
            title + state: paired_difference(*both, metric)
            for title, metric in (("Brier", metrics.brier), ("ECE", metrics.ece))
            for state, both in sides.items()
        }
    return Table("Method", rows, f"Paired. Under 0, the method is better than {OURS}.")


def likeliest_table(methods: Mapping[str, Scored]) -> Table:
    """The tags as the paper reads them: the likeliest score, where we take the scores' mean."""
    modes = {name: scored.likeliest for name, scored in methods.items() if scored.likeliest}
    titles = {"Spearman": metrics.spearman, "Brier": metrics.brier, "ECE": metrics.ece}
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in modes.items():
        rows[name] = {title: pooled(scored.pairs, metric) for title, metric in titles.items()}
        if name != OURS and OURS in modes:
            for title, metric in titles.items():
                rows[name][f"{title} minus {OURS}'s"] = paired_difference(
                    scored, modes[OURS], metric
                )
    return Table("Method", rows, "The confidence is the score that greedy decoding would write.")


def order_table(methods: Mapping[str, Scored]) -> Table:
    """Whether the 11 scores' probabilities fall off on both sides of the likeliest."""
    rows: dict[str, dict[str, Cell]] = {}
    for name, scored in methods.items():
        if answers := [p.distributions for p in scored.predictions if p.distributions]:
            figures = [[(is_in_order(d), max(d)) for d in answer] for answer in answers]
            rows[name] = {
                "In order": pooled(figures, lambda in_order, _: in_order.mean()),
                "Likeliest score's probability": pooled(figures, lambda _, top: top.mean()),
            }
    return Table("Method", rows, "In order: no score is likelier than one nearer to the likeliest.")


def is_in_order(distribution: Sequence[float]) -> bool:
    """Whether probabilities rise to their peak and then fall, but for rises under 0.001."""
    steps, peak = np.diff(distribution), int(np.argmax(distribution))
    return bool((steps[:peak] > -_NEGLIGIBLE).all() and (steps[peak:] < _NEGLIGIBLE).all())


def filter_table(scored: Scored) -> Table:
    """What `Answer.filter` keeps at a few thresholds."""

    def figures(threshold: float) -> dict[str, Cell]:
        return {
            "Kept": pooled(scored.pairs, lambda c, _: (c >= threshold).mean()),
            "Factuality": pooled(scored.pairs, lambda c, r: r[c >= threshold].mean()),
        }

    return Table("Threshold", {f"{t:g}": figures(t) for t in (0, 0.5, 0.7, 0.9)})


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
