"""The retrieval benchmark's blind rating sheet, its table and its plot."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, Field

from lovec.errors import InputError, needs_extra
from lovec.evaluation.metrics import Estimate, bootstrap, brier
from lovec.evaluation.rag_runs import Run, confidence_policy
from lovec.rated import read_lines
from lovec.retrieval import DEFAULT_THRESHOLD

with needs_extra("eval"):
    from matplotlib.figure import Figure

Ratings = Mapping[str, Sequence[int | None]]


class _Rated(BaseModel):
    id: str
    ratings: list[Annotated[int, Field(ge=0, le=10)] | None]


def answer_id(run: Run) -> str:
    """A name that says nothing of the policy, and that equal answers share."""
    return hashlib.sha256(json.dumps([run.question, run.sentences]).encode()).hexdigest()[:8]


def read_ratings(file: Path, runs: Sequence[Run]) -> Ratings:
    """The ratings there are so far: JSON lines of `id` and `ratings`, one for each sentence."""
    ratings = {row.id: row.ratings for row in read_lines(file, _Rated)} if file.exists() else {}
    for run in runs:
        if len(ratings.get(answer_id(run), run.sentences)) != len(run.sentences):
            raise InputError(f"{file}: answer {answer_id(run)} needs {len(run.sentences)} ratings.")
    return ratings


def write_sheet(
    file: Path, runs: Sequence[Run], articles: Mapping[str, str], rated: Ratings
) -> int:
    """Write the unrated answers by question, shuffled and without scores. Return their number."""
    questions: dict[tuple[str, str], dict[str, list[str]]] = {}
    for run in sorted(runs, key=answer_id):
        if run.sentences and answer_id(run) not in rated:
            questions.setdefault((run.entity, run.question), {})[answer_id(run)] = run.sentences
    items = (
        {
            "entity": entity,
            "question": question,
            "evidence": articles.get(entity),
            "answers": answers,
        }
        for (entity, question), answers in questions.items()
    )
    file.write_text("".join(json.dumps(item) + "\n" for item in items))
    return sum(map(len, questions.values()))


def summarize(runs: Sequence[Run], ratings: Ratings) -> dict[str, dict[str, Any]]:
    """Each policy's figures. Differences from the default policy are paired by question."""
    policies: dict[str, list[Run]] = {}
    for run in runs:
        policies.setdefault(run.policy, []).append(run)

    def pairs(run: Run) -> list[tuple[float, float]]:
        rated = zip(run.confidences, ratings.get(answer_id(run), ()), strict=True)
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


def to_markdown(summary: Mapping[str, Mapping[str, Any]]) -> str:
    """The summary as a table."""
    columns = ["policy", *next(iter(summary.values()))]
    rows = [columns, ["---"] * len(columns)]
    for policy, figures in summary.items():
        rows.append(
            [policy, *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in figures.values())]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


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
