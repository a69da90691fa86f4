"""Compare ways to decide when to search, on a mixed workload with one retriever.

python -m recipes.evaluate_rag --real real/ --evidence evidence.jsonl.gz --popqa popQA_1000.tsv

A third of the questions are about the sets `staff` and `tool`, a sixth are PopQA's least popular,
and the rest are common knowledge, tasks and small talk. The first run writes the answers and a
shuffled sheet for a grader. Run it again for the table and the plot. `--decisions` reads no
passages: it only counts the searches.
"""

import asyncio
import csv
import gzip
import json
import math
import random
import shutil
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

from lovec import AdaptiveRAG, ConfidenceLM, FolderRetriever, Statement, runtime
from lovec.fitting.retrieval import search_questions
from lovec.retrieval.heads import weigh
from lovec.retrieval.queries import recent_chat
from lovec.scorers import Claim, Scorer
from lovec.scorers.evidence import EvidenceScorer
from lovec.text.prompts import to_messages
from recipes.real_documents import (
    Row,
    answer_all,
    answer_id,
    interleaved,
    new_parser,
    read_grades,
    read_questions,
)

GROUPS = ("documents", "obscure", "common")
POINTS = {"right": 1.0, "partial": 0.5}


class Flare(AdaptiveRAG):
    """FLARE's trigger: a sentence is written again if one of its tokens was unlikely."""

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        return least_logprob < math.log(0.2)


def workload(args: Namespace) -> list[Row]:
    """The questions, each with its `group`. The documents of them all go into one folder."""
    docs = args.output / "docs"
    groups: dict[str, list[Row]] = {"documents": [], "obscure": [], "common": []}
    for name in ("staff", "tool"):
        shutil.copytree(args.real / name / "docs", docs, dirs_exist_ok=True)
        rows = read_questions(args.real / name, args.split, 10**6)
        groups["documents"] += [row for row in rows if row["evidence"]][:20]
    random.Random(0).shuffle(groups["documents"])

    with gzip.open(args.evidence, "rt", encoding="utf-8") as lines:
        articles = {
            row["entity"]: row for row in map(json.loads, lines) if row["source"] == "popqa"
        }
    with args.popqa.open(encoding="utf-8") as lines:
        asked = sorted(csv.DictReader(lines, delimiter="\t"), key=lambda row: int(row["s_pop"]))
    for place, row in enumerate(row for row in asked if row["s_wiki_title"] in articles):
        text = articles[row["s_wiki_title"]]["evidence"][:600]
        if row["obj"] in text and place % 2 == (args.split == "test"):
            (docs / f"article-{place}.md").write_text(f"# {row['s_wiki_title']}\n\n{text}", "utf-8")
            chat = [{"role": "user", "content": row["question"]}]
            known = {"reference": row["obj"], "evidence": [text], "kind": "obscure"}
            groups["obscure"].append({"messages": chat, **known})
    groups["obscure"] = groups["obscure"][:20]

    common = (asked for asked in search_questions(args.split) if not asked.needs_search)
    groups["common"] = [{**asked.model_dump(), "messages": asked.messages} for asked in common]
    named = ([{**row, "group": group} for row in rows] for group, rows in groups.items())
    return interleaved(named)[: args.questions]


def count_decisions(rows: list[Row], args: Namespace) -> None:
    """How often the model's heads search before writing, and the encoder's, as for a server."""

    async def decide(scorer: Scorer, row: Row) -> Row:
        claim = Claim("", to_messages(recent_chat(row["messages"])))
        need, small_talk = await runtime.arun(weigh(scorer, claim, "needs_search", "small_talk"))
        return {"searches": small_talk < 0.5 <= need}

    async def write(row: Row) -> Row:
        rag = AdaptiveRAG(lm, lambda query: [])
        return (await rag.agenerate(row["messages"], max_new_tokens=args.max_new_tokens)).to_dict()

    lm = ConfidenceLM.from_pretrained(args.model)
    for name, scorer in (("encoder", EvidenceScorer()), (args.model, lm.scorer)):
        asyncio.run(decide(scorer, rows[0]))  # Loads the model.
        results = answer_all(partial(decide, scorer), rows, args, f"decisions of {name}")
        for group in GROUPS:
            some = [
                r["searches"] for row, r in zip(rows, results, strict=True) if row["group"] == group
            ]
            print(f"{name}, {group}: {sum(some)} of {len(some)} search")
        print(f"{name}: {fmean(r['seconds'] for r in results):.3f} CPU seconds each")
    common = [row for row in rows if row["group"] == "common"][: args.written]
    answers = answer_all(write, common, args, "common answers")
    searched = [a["text"] for a in answers if any(step["query"] for step in a["trace"])]
    print(f"{len(searched)} of {len(answers)} common questions search at any point: {searched}")


def run_policies(rows: list[Row], args: Namespace) -> dict[str, list[Row]]:
    """The answers by policy. Decoding is greedy, so those that search alike share an answer."""
    lm = ConfidenceLM.from_pretrained(args.model)
    retriever = FolderRetriever(args.output / "docs", k=args.passages)
    lm.generate("Hello", max_new_tokens=1)  # Loads it.

    def run(label: str, rag: AdaptiveRAG, some: list[Row]) -> list[Row]:
        async def answer(row: Row) -> Row:
            written = await rag.agenerate(row["messages"], max_new_tokens=args.max_new_tokens)
            first = bool(written.trace) and written.trace[0].query and not written.trace[0].draft
            return {"text": written.text, "searches": written.searches, "first": bool(first)}

        return answer_all(answer, some, args, label)

    def run_unlike(label: str, rag: AdaptiveRAG, alike: list[bool]) -> list[Row]:
        own = iter(run(label, rag, [r for r, same in zip(rows, alike, strict=True) if not same]))
        return [ours if same else next(own) for ours, same in zip(default, alike, strict=True)]

    default = run("default", AdaptiveRAG(lm, retriever), rows)
    always = AdaptiveRAG(lm, retriever, search_first=True, max_searches=1)
    policies = {
        "default": default,
        "always": run_unlike(
            "always", always, [r["first"] and r["searches"] == 1 for r in default]
        ),
        "never": run_unlike("never", AdaptiveRAG(lm, None), [not r["searches"] for r in default]),
    }
    policies["FLARE"] = run("FLARE", Flare(lm, retriever, search_first=False), rows)
    return policies


def plot(points: dict[str, tuple[float, list[float]]], file: Path) -> None:
    """Quality, with its 95% interval, against searches."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for policy, (searches, quality) in points.items():
        spread = 1.96 * stdev(quality) / math.sqrt(len(quality))
        colour = "tab:blue" if policy == "default" else "0.4"
        axes.errorbar(searches, fmean(quality), spread, fmt="o", color=colour)
        axes.annotate(policy, (searches, fmean(quality)), (7, 0), textcoords="offset points")
    axes.set(xlabel="Searches per question", ylabel="Quality", title="When to search")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.savefig(file, dpi=110)


def main(arguments: list[str]) -> None:
    parser = new_parser(__doc__, "runs/rag")
    parser.add_argument("--evidence", type=Path, required=True, help="articles, as JSON lines")
    parser.add_argument("--popqa", type=Path, required=True, help="PopQA's table")
    parser.add_argument("--split", default="test", choices=["dev", "test"])
    parser.add_argument("--questions", type=int, default=120)
    parser.add_argument("--passages", type=int, default=2, help="how many a search returns")
    parser.add_argument("--max-new-tokens", type=int, default=60)
    parser.add_argument("--decisions", action="store_true")
    parser.add_argument("--written", type=int, default=60, help="common answers, with --decisions")
    args = parser.parse_args(arguments)

    rows = workload(args)
    if args.decisions:
        count_decisions(rows, args)
        return
    policies = {p: list(zip(rows, r, strict=True)) for p, r in run_policies(rows, args).items()}
    for policy, pairs in policies.items():
        for group in GROUPS:
            some = [result for row, result in pairs if row["group"] == group]
            print(
                f"{policy}, {group}: {sum(r['searches'] > 0 for r in some)} of {len(some)} search, "
                f"{sum(r['first'] for r in some)} before writing"
            )
    answers = [(row, result["text"]) for pairs in policies.values() for row, result in pairs]
    if (grades := read_grades(answers, args.output)) is None:
        return
    points = {}
    print("Policy | Quality | Searches | CPU seconds")
    for policy, pairs in policies.items():
        quality = [POINTS.get(grades[answer_id(row, r["text"])], 0.0) for row, r in pairs]
        searches, seconds = (fmean(r[name] for _, r in pairs) for name in ("searches", "seconds"))
        points[policy] = searches, quality
        print(f"{policy} | {fmean(quality):.3f} | {searches:.2f} | {seconds:.2f}")
    plot(points, args.output / "searches.png")


if __name__ == "__main__":
    main(sys.argv[1:])
