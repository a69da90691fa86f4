"""Fit the evidence scorer's weights on the train and dev rows of ratings files with passages.

python recipes/fit_evidence.py --ragtruth ragtruth.jsonl.gz --output evidence_weights.json
"""

import argparse
import random
import sys
from pathlib import Path

from pydantic import BaseModel
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError, exit_on_error
from lovec.scorers.base import Claim
from lovec.scorers.evidence import SupportWeights
from lovec.scorers.nli import NLI
from lovec.scorers.support import Support
from lovec.text.kinds import kind_of
from lovec.text.prompts import to_messages
from lovec.text.sentences import split_sentences
from lovec.types.passage import to_passages
from lovec.types.rated import RatedAnswer, read_ratings
from lovec.types.records import read_lines
from lovec.types.statement import Statement

DATA = ["data/twins_with_context.jsonl", "data/twins_support.jsonl"]
PENALTY = 3
RAGTRUTH_SENTENCES = 120  # Supported ones, and as many that are not.

Example = tuple[Claim, bool]


class Span(BaseModel):
    start: int
    end: int


class RagTruthRow(BaseModel):
    task: str
    split: str
    question: str | None = None
    context: list[str] | str
    answer: str
    spans: list[Span]


def claims(question: str, passages: list[str] | str, texts: list[str]) -> list[Claim]:
    said = [Statement(text, 0.5) for text in texts]
    chat = to_messages(question)
    return [Claim(text, chat, to_passages(passages), said[:i]) for i, text in enumerate(texts)]


def rated_examples(rows: list[RatedAnswer]) -> list[Example]:
    return [
        (claim, rating >= 5)
        for row in rows
        for claim, rating in zip(
            claims(row.question, row.passages, row.texts), row.ratings, strict=True
        )
        if rating is not None and row.passages
    ]


def ragtruth_examples(file: str) -> list[Example]:
    """Sentences of the QA train rows. One is supported if people marked none of it."""
    found: dict[bool, list[Example]] = {False: [], True: []}
    for row in read_lines(file, RagTruthRow):
        if (row.task, row.split) == ("qa", "train") and row.question:
            places = split_sentences(row.answer)
            said = claims(row.question, row.context, [row.answer[a:b] for a, b in places])
            for claim, (start, end) in zip(said, places, strict=True):
                supported = not any(s.start < end and start < s.end for s in row.spans)
                if kind_of(claim.text) == "claim":
                    found[supported].append((claim, supported))
    draw = random.Random(0).sample
    return [e for some in found.values() for e in draw(some, len(some))[:RAGTRUTH_SENTENCES]]


def fit(examples: list[Example], nli: NLI) -> SupportWeights:
    supports = [Support(claim) for claim, _ in examples]
    verdicts = nli([support.pair for support in supports], "Reading")
    features = list(map(Support.features, supports, verdicts))
    scaler = StandardScaler(with_mean=False)
    table = scaler.fit_transform([list(row.values()) for row in features])
    model = LogisticRegression(C=1 / PENALTY).fit(table, [label for _, label in examples])
    slopes = dict(zip(features[0], (model.coef_[0] / scaler.scale_).round(4).tolist(), strict=True))
    intercept = round(model.intercept_[0], 4)
    return SupportWeights(nli_model=nli.name, intercept=intercept, slopes=slopes)


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="+", default=DATA, help="ratings files")
    parser.add_argument("--ragtruth", help="RAGTruth's rows, as JSON lines")
    parser.add_argument("--output", type=Path, required=True, help="where to save the weights")
    args = parser.parse_args(arguments)
    if args.output.exists():
        raise InputError(f"{args.output} exists. Remove it, or choose another --output.")

    rows = [row for file in args.data for row in read_ratings(own_or_bundled(file))]
    examples = rated_examples([row for row in rows if row.split != "test"])
    examples += ragtruth_examples(args.ragtruth) if args.ragtruth else []
    if len({label for _, label in examples}) < 2:
        raise InputError("The train and dev rows need passages, and right and wrong sentences.")
    args.output.write_text(fit(examples, NLI()).model_dump_json(indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
