"""From the methods' predictions on rated answers to the tables of a report."""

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
from lovec.evaluation.scoring import Prediction, calibrated
from lovec.evaluation.tables import Cell, Table
from lovec.metrics import Estimate, pooled
from lovec.types.rated import RatedAnswer

SPLITS = 1000

Metrics: TypeAlias = Mapping[str, Callable[..., float]]

_SPEARMAN: Metrics = {"Spearman": metrics.spearman}
_ERRORS: Metrics = {"Brier": metrics.brier, "ECE": metrics.ece}
HEADLINE: Metrics = {**_SPEARMAN, **_ERRORS}
_RANKING: Metrics = {
    **_SPEARMAN,
    "AUROC": metrics.auroc,
    "Surest 25%": partial(metrics.kept_factuality, share=0.25),
    "Surest 50%": partial(metrics.kept_factuality, share=0.5),
}


@dataclass
class Scored:
    """One method's predictions on some rated answers, and the calibrator fitted for it on dev."""

    rows: Sequence[RatedAnswer]
    predictions: Sequence[Sequence[Prediction]]
    calibrator: Calibrator | None = None

    @cached_property
    def pairs(self) -> list[Pairs]:
        """Each answer's (confidence, rating) pairs."""
        both = zip(self.rows, self.predictions, strict=True)
        return [row.pair(p.confidence for p in answer) for row, answer in both]

    @property
    def after_calibration(self) -> "Scored":
        """A copy with the calibrator applied, if there is one."""
        return Scored(self.rows, [calibrated(some, self.calibrator) for some in self.predictions])

    @property
    def likeliest(self) -> "Scored":
        """A copy whose confidence is the likeliest score, where there are 11 probabilities."""
        return Scored(
            self.rows,
            [
                [Prediction(int(np.argmax(d)) / 10 if d else c) for c, d in answer]
                for answer in self.predictions
            ],
        )

    def figures(self, which: Metrics, suffix: str = "") -> dict[str, Cell]:
        """Return some metrics with their intervals, each under its title and `suffix`."""
        return {title + suffix: pooled(self.pairs, metric) for title, metric in which.items()}

    def minus(self, other: "Scored", metric: Callable[..., float]) -> Estimate:
        """Return a metric of these predictions minus that of others, on the sentences of both."""
        answers = [
            [
                (a, b, rating / 10)
                for (a, _), (b, _), rating in zip(own, theirs, row.ratings, strict=True)
                if a is not None and b is not None and rating is not None
            ]
            for row, own, theirs in zip(self.rows, self.predictions, other.predictions, strict=True)
        ]
        return pooled(answers, lambda a, b, ratings: metric(a, ratings) - metric(b, ratings))

    def ece_m(self) -> Estimate:
        """Return the ECE-M. Without 11 probabilities, a confidence is split between two scores."""
        answers = [
            [
                (rating / 10, *(d or metrics.spread([c])[0]))
                for (c, d), rating in zip(answer, row.ratings, strict=True)
                if c is not None and rating is not None
            ]
            for row, answer in zip(self.rows, self.predictions, strict=True)
        ]
        return pooled(answers, lambda ratings, *p: metrics.ece_m(np.transpose(p), ratings))


def make_tables(
    methods: Mapping[str, Scored], base: Sequence[RatedAnswer] = ()
) -> dict[str, Table]:
    """Return one group's tables by title.

    Args:
        base: The base model's rated answers to the same questions, if the model wrote its own.
    """
    after = {name: s.after_calibration for name, s in methods.items() if s.calibrator}
    tags = {
        name: distributions
        for name, scored in methods.items()
        if any(distributions := [[d for _, d in some if d] for some in scored.predictions])
    }
    written = {name: methods[name].likeliest for name in tags}
    ranking = {
        name: {"Sentences": sum(map(len, scored.pairs))}
        | scored.figures(_RANKING)
        | _minus_ours(name, methods, _SPEARMAN)
        for name, scored in methods.items()
    }
    calibration = {
        name: scored.figures(_ERRORS)
        | {"ECE-M": scored.ece_m()}
        | (after[name].figures(_ERRORS, ", calibrated") if name in after else {})
        for name, scored in methods.items()
    }
    paired = {
        name: _minus_ours(name, methods, _ERRORS, "")
        | _minus_ours(name, after, _ERRORS, ", calibrated")
        for name in methods
    }
    likeliest = {
        name: scored.figures(HEADLINE) | _minus_ours(name, written, HEADLINE)
        for name, scored in written.items()
    }
    tables = {
        "Ranking": Table(
            "Method",
            ranking,
            "AUROC takes ratings from 7 as true. Surest 25% is the factuality of that quarter.",
        ),
        "Calibration": Table(
            "Method",
            calibration,
            "ECE-M is of the 11 scores' probabilities, which no calibrator touches. For a method "
            "with none, the confidence is split between the two nearest scores.",
        ),
        "Calibration minus lovec's": Table(
            "Method",
            {name: row for name, row in paired.items() if row},
            "Paired. Under 0, the method is better than lovec.",
        ),
        "By the likeliest score": Table(
            "Method", likeliest, "The confidence is the score that greedy decoding would write."
        ),
        "Order of the scores": Table(
            "Method",
            {name: _order(distributions) for name, distributions in tags.items()},
            "In order: no score is likelier than one nearer to the likeliest.",
        ),
    }
    if ours := methods.get("lovec"):
        kept = {f"{threshold:g}": _kept(ours, threshold) for threshold in (0, 0.5, 0.7, 0.9)}
        tables["Filtering"] = Table("Threshold", kept)
        tables["Guarantee"] = _guarantee_table(ours)
    if base:
        tables["Writing"] = _writing_table(next(iter(methods.values())).rows, base)
    return {title: table for title, table in tables.items() if table.rows}


def is_in_order(distribution: Sequence[float]) -> bool:
    """Return whether probabilities rise to their peak and then fall, but for steps under 0.001."""
    steps, peak = np.diff(distribution), int(np.argmax(distribution))
    return bool((steps[:peak] > -0.001).all() and (steps[peak:] < 0.001).all())


def check_guarantee(answers: Sequence[Pairs], level: float, false_below: float) -> dict[str, float]:
    """Fit a threshold on half of the answers and try it on the rest, over many random splits."""
    answers, draws, trials = [pairs for pairs in answers if pairs], random.Random(0), []
    for _ in range(SPLITS):
        shuffled, half = draws.sample(answers, len(answers)), len(answers) // 2
        threshold = Guarantee.fit(shuffled[:half], level, false_below).threshold
        clean = fmean(surest_false(pairs, false_below) < threshold for pairs in shuffled[half:])
        kept = fmean(c >= threshold for pairs in shuffled[half:] for c, _ in pairs)
        trials.append((clean, kept, threshold))
    names = ("Answers with no false sentence kept", "Sentences kept", "Threshold")
    return dict(zip(names, np.mean(trials, axis=0).tolist(), strict=True))


def _guarantee_table(scored: Scored) -> Table:
    """The guarantee, checked. Levels that the answers are too few for are left out."""
    rows = {}
    for level, false_below in ((0.9, 5), (0.9, 7), (0.8, 5), (0.95, 5)):
        with suppress(InputError):
            name = f"{level:.0%} of answers, false below {false_below}"
            rows[name] = check_guarantee(scored.pairs, level, false_below)
    note = f"Means over {SPLITS:,} random splits: fitted on one half, checked on the other."
    return Table("Promise", rows, note)


def _minus_ours(
    name: str, methods: Mapping[str, Scored], which: Metrics, suffix: str = " minus lovec's"
) -> dict[str, Cell]:
    """A method's figures minus lovec's. There are none unless both are among `methods`."""
    return {
        title + suffix: methods[name].minus(methods["lovec"], metric)
        for title, metric in which.items()
        if name != "lovec" and {name, "lovec"} <= methods.keys()
    }


def _order(answers: Sequence[Sequence[Sequence[float]]]) -> dict[str, Cell]:
    return {
        title: pooled([[[figure(d)] for d in answer] for answer in answers], np.mean)
        for title, figure in (("In order", is_in_order), ("Likeliest score's probability", max))
    }


def _kept(scored: Scored, threshold: float) -> dict[str, Cell]:
    """What `Answer.filter` keeps at a threshold."""
    return {
        "Kept": pooled(scored.pairs, lambda c, _: (c >= threshold).mean()),
        "Factuality": pooled(scored.pairs, lambda c, r: r[c >= threshold].mean()),
    }


def _writing_table(ours: Sequence[RatedAnswer], base: Sequence[RatedAnswer]) -> Table:
    """Whether the model, tags aside, writes as well as its base."""

    def factuality(rows: Sequence[RatedAnswer]) -> float:
        return float(np.mean([r / 10 for row in rows for r in row.ratings if r is not None]))

    rows: dict[str, dict[str, Cell]] = {
        name: {
            "Factuality": metrics.bootstrap(side, factuality),
            "Ended by themselves": fmean(bool(row.complete) for row in side),
            "Words": round(fmean(len(row.answer.split()) for row in side)),
        }
        for name, side in (("lovec", ours), ("base model", base))
    }
    rows["lovec"]["Minus the base model's"] = metrics.bootstrap(
        list(zip(ours, base, strict=True)),
        lambda some: factuality([a for a, _ in some]) - factuality([b for _, b in some]),
    )
    return Table("Writer", rows, "Factuality is the mean rating of all sentences.")
