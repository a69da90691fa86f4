"""The retrieval benchmark's table and plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from lovec.evaluation.rag_runs import Run, confidence_policy
from lovec.judges import Rating
from lovec.metrics import Estimate, bootstrap, brier
from lovec.retrieval.adaptive import DEFAULT_THRESHOLD


def summarize(
    runs: Sequence[Run], ratings: Sequence[Sequence[Rating]]
) -> dict[str, dict[str, Any]]:
    """Each policy's figures. Differences from the default policy are paired by question."""
    of_run = {(run.policy, run.question): some for run, some in zip(runs, ratings, strict=True)}
    policies: dict[str, list[Run]] = {}
    for run in runs:
        policies.setdefault(run.policy, []).append(run)

    def pairs(run: Run) -> list[tuple[float, float]]:
        rated = zip(run.confidences, of_run[run.policy, run.question], strict=True)
        return [(confidence, rating / 10) for confidence, rating in rated if rating is not None]

    def factuality(some: list[Run]) -> dict[str, float]:
        return {run.question: fmean(r for _, r in pairs(run)) for run in some if pairs(run)}

    ours = factuality(policies[confidence_policy(DEFAULT_THRESHOLD)])
    summary = {}
    for policy, some in policies.items():
        theirs = factuality(some)
        summary[policy] = {
            "factuality": bootstrap(list(theirs.values()), fmean),
            "default minus this": bootstrap(
                [ours[q] - theirs[q] for q in ours if q in theirs], fmean
            ),
            "searches": bootstrap([run.searches for run in some], fmean),
            "no search": fmean(run.searches == 0 for run in some),
            "prompt tokens": round(fmean(run.prompt_tokens for run in some)),
            "seconds": fmean(run.seconds for run in some),
            "sentences": fmean(len(run.sentences) for run in some),
            "brier": brier(*zip(*(pair for run in some for pair in pairs(run)), strict=True)),
        }
    return summary


def plot(summary: Mapping[str, Mapping[str, Any]], file: Path) -> None:
    """Factuality against searches, with 95% intervals."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    markers = iter("osD^v<>PX*" * len(summary))
    for policy, figures in summary.items():
        y: Estimate = figures["factuality"]
        spread = [[y.value - y.low], [y.high - y.value]]
        colour = "tab:blue" if policy.startswith("confidence") else "0.35"
        axes.errorbar(
            figures["searches"].value,
            y.value,
            spread,
            fmt=next(markers),
            color=colour,
            label=policy,
        )
    axes.set(xlabel="Searches per answer", ylabel="Mean factuality", title="When to retrieve")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)
