"""Compare retrieval policies on the same questions, with BM25 over encyclopedia articles.

python recipes/evaluate_rag.py --evidence evidence.jsonl.gz --split test
python recipes/evaluate_rag.py --evidence evidence.jsonl.gz --model lovec-3b --entities 20 \\
    --policies never always default --batch-size 10

The first run writes the answers, and `to_rate.jsonl` for a rater. Put the ratings in
`ratings.jsonl` and run it again for the table and the plot. docs/judges.md has the formats.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

from lovec import ConfidenceLM
from lovec.data.bundled import own_or_bundled
from lovec.errors import exit_on_error
from lovec.evaluation.corpus import BM25Retriever, read_articles
from lovec.evaluation.rag_report import plot, summarize
from lovec.evaluation.rag_runs import POLICIES, Benchmark
from lovec.evaluation.selection import sample_questions
from lovec.evaluation.tables import Table
from lovec.judges import Case, LocalJudge, SheetJudge
from lovec.types.rated import read_rated
from lovec.types.statement import check_threshold


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--evidence", type=Path, required=True, help="JSON lines: entity, evidence")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"], help="the questions")
    parser.add_argument("--split", default="dev", choices=["train", "dev", "test"])
    parser.add_argument("--entities", type=int, default=100)
    parser.add_argument("--model", help="default: the bundled adapter")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, help="default: all")
    parser.add_argument("--thresholds", type=float, nargs="*", help="0.4 0.8, without --policies")
    parser.add_argument("--passages", type=int, default=1, help="how many a search returns")
    parser.add_argument("--max-new-tokens", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=50)
    parser.add_argument("--judge", default="sheet", choices=["sheet", "local"])
    parser.add_argument("--output", type=Path, default=Path("runs/rag"))
    args = parser.parse_args(arguments)

    usual = [] if args.policies else [0.4, 0.8]
    thresholds = list(map(check_threshold, usual if args.thresholds is None else args.thresholds))
    rows = sample_questions(read_rated(map(own_or_bundled, args.data), args.split), args.entities)
    articles = read_articles(args.evidence)
    args.output.mkdir(parents=True, exist_ok=True)
    lm = ConfidenceLM.from_pretrained(args.model)
    model = f"{lm.name} {lm.fingerprint[:8]}, calibrator {lm.settings.calibrator}"
    benchmark = Benchmark(
        lm,
        BM25Retriever(articles, args.passages),
        rows,
        args.output / "answers.jsonl",
        setup=f"{model}, {args.split}, {args.passages} passages from {len(articles)} articles",
        max_new_tokens=args.max_new_tokens,
        batch_size=args.batch_size,
        scope=hashlib.sha256(json.dumps(articles).encode()).hexdigest(),
    )
    benchmark.run_all(thresholds, args.policies or POLICIES)

    judge = SheetJudge(args.output) if args.judge == "sheet" else LocalJudge()
    cases = [Case(r.sentences, articles.get(r.entity, ""), r.question) for r in benchmark.runs]
    summary = summarize(benchmark.runs, judge.rate_batch(cases))
    table = Table("policy", summary)
    (args.output / "results.json").write_text(json.dumps(table.to_dict(), indent=2) + "\n")
    plot(summary, args.output / "results.png")
    print(table.to_markdown())


if __name__ == "__main__":
    main(sys.argv[1:])
