"""Compare ways to decide when to search, on a mixed workload with one retriever.

python -m recipes.evaluate_rag --real real/ --evidence evidence.jsonl.gz --popqa popQA_1000.tsv

A third of the questions are about the sets `staff` and `tool`, a sixth are PopQA's least popular,
and the rest are common knowledge, tasks and small talk. The first run writes the answers and a
shuffled sheet for a grader. Run it again for the table and the plot. `--only encoder` counts the
searches that a server's model would make before writing.
"""

import asyncio
import gzip
import json
import math
import random
import shutil
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean

from lovec import AdaptiveRAG, ConfidenceLM, FolderRetriever, Statement, runtime
from lovec.fitting.retrieval import search_questions
from lovec.retrieval.heads import weigh
from lovec.retrieval.queries import recent_chat
from lovec.scorers import Claim, Scorer
from lovec.scorers.evidence import EvidenceScorer
from lovec.text.prompts import to_messages
from recipes.real_documents import (
    Answerer,
    Row,
    answer_all,
    answer_id,
    interleaved,
    new_parser,
    read_grades,
    read_popqa,
    read_questions,
)

GROUPS = ("documents", "obscure", "common")
POINTS = {"right": 1.0, "partial": 0.5}


class Flare(AdaptiveRAG):
    """FLARE's trigger: a sentence is written again if one of its tokens was unlikely."""

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        return least_logprob < math.log(0.2)


class Watched(AdaptiveRAG):
    """Notes which triggers a sentence of its answer has set off."""

    triggers: frozenset[str] = frozenset()

    def is_unsure(self, draft: Statement, least_logprob: float) -> bool:
        for name, policy in (("default", AdaptiveRAG), ("FLARE", Flare)):
            if policy(self.lm, None).is_unsure(draft, least_logprob):
                self.triggers |= {name}
        return False


def workload(args: Namespace) -> list[Row]:
    """The questions, each with its `group`. The documents of them all go into one folder."""
    docs = args.output / "docs"
    is_new = not docs.exists()  # Another run may be searching it.
    groups: dict[str, list[Row]] = {"documents": [], "obscure": [], "common": []}
    for name in ("staff", "tool"):
        if is_new:
            shutil.copytree(args.real / name / "docs", docs, dirs_exist_ok=True)
        rows = read_questions(args.real / name, args.split, 10**6)
        groups["documents"] += [row for row in rows if row["evidence"]][:20]
    random.Random(0).shuffle(groups["documents"])

    with gzip.open(args.evidence, "rt", encoding="utf-8") as lines:
        articles = {
            row["entity"]: row for row in map(json.loads, lines) if row["source"] == "popqa"
        }
    asked = read_popqa(args.popqa)
    for place, row in enumerate(row for row in asked if row["s_wiki_title"] in articles):
        text = articles[row["s_wiki_title"]]["evidence"][:600]
        if row["obj"] in text and place % 2 == (args.split == "test"):
            if is_new:
                article = f"# {row['s_wiki_title']}\n\n{text}"
                (docs / f"article-{place}.md").write_text(article, "utf-8")
            chat = [{"role": "user", "content": row["question"]}]
            known = {"reference": row["obj"], "evidence": [text], "kind": "obscure"}
            groups["obscure"].append({"messages": chat, **known})
    groups["obscure"] = groups["obscure"][:20]

    common = (asked for asked in search_questions(args.split) if not asked.needs_search)
    groups["common"] = [{**asked.model_dump(), "messages": asked.messages} for asked in common]
    named = ([{**row, "group": group} for row in rows] for group, rows in groups.items())
    return interleaved(named)[: args.questions]


def by_group(answer: Answerer, rows: list[Row], args: Namespace, label: str) -> list[Row]:
    """`answer_all` with no batch that mixes groups, so that each group pays for its own time."""
    results = {
        group: iter(answer_all(answer, [r for r in rows if r["group"] == group], args, label))
        for group in GROUPS
    }
    return [next(results[row["group"]]) for row in rows]


def decide(scorer: Scorer, rows: list[Row], args: Namespace, name: str) -> list[Row]:
    """Whether a scorer's heads search before writing, and whether they see small talk."""

    async def verdicts(row: Row) -> Row:
        claim = Claim("", to_messages(recent_chat(row["messages"])))
        need, small_talk = await runtime.arun(weigh(scorer, claim, "needs_search", "small_talk"))
        return {"searches": small_talk < 0.5 <= need, "small_talk": small_talk >= 0.5}

    asyncio.run(verdicts(rows[0]))  # Loads the model.
    results = by_group(verdicts, rows, args, f"decisions of {name}")
    print(f"{name} searches before writing: {shares(rows, results)}")
    print(f"{name} decides in {fmean(r['seconds'] for r in results):.3f} CPU seconds")
    return results


def shares(rows: list[Row], results: list[Row]) -> str:
    """How many questions of each group search."""
    asked = Counter(row["group"] for row in rows)
    searched = Counter(row["group"] for row, r in zip(rows, results, strict=True) if r["searches"])
    return ", ".join(f"{group} {searched[group]} of {asked[group]}" for group in GROUPS)


def write_alone(lm: ConfidenceLM, rows: list[Row], args: Namespace) -> list[Row]:
    """The answers without a retriever, and whether each trigger would have started a search."""

    async def answer(row: Row) -> Row:
        rag = Watched(lm, None)
        written = await rag.agenerate(row["messages"], max_new_tokens=args.max_new_tokens)
        return {"text": written.text, "searches": 0, "triggers": sorted(rag.triggers)}

    return by_group(answer, rows, args, "never")


def run_policies(lm: ConfidenceLM, rows: list[Row], args: Namespace) -> dict[str, list[Row]]:
    """The answers by policy.

    Decoding is greedy. So a policy that searches first gives the answer of `always`, and one that
    is never triggered gives that of `never`. It is charged their time, and its decision's on top.
    """
    retriever = FolderRetriever(args.output / "docs", k=args.passages)

    def run(label: str, rag: AdaptiveRAG, places: Iterable[int]) -> dict[int, Row]:
        async def answer(row: Row) -> Row:
            written = await rag.agenerate(row["messages"], max_new_tokens=args.max_new_tokens)
            return {"text": written.text, "searches": written.searches}

        some = {place: rows[place] for place in places}
        return dict(zip(some, by_group(answer, [*some.values()], args, label), strict=True))

    never, decisions = write_alone(lm, rows, args), decide(lm.scorer, rows, args, args.model)
    unsure = [
        place
        for place, decision in enumerate(decisions)
        if "default" in never[place]["triggers"]
        and not (decision["searches"] or decision["small_talk"])
    ]
    own = run("default", AdaptiveRAG(lm, retriever), unsure)

    flare = [{**alone, "weight": "FLARE" not in alone["triggers"]} for alone in never]
    for group in GROUPS:
        places = [
            i for i, row in enumerate(rows) if row["group"] == group and not flare[i]["weight"]
        ]
        sample = run("FLARE", Flare(lm, retriever, search_first=False), places[:: args.flare_step])
        for place, result in sample.items():
            flare[place] = {**result, "weight": len(places) / len(sample)}

    always = run("always", AdaptiveRAG(lm, retriever, search_first=True), range(len(rows)))
    default = []
    for place, decision in enumerate(decisions):
        like = always[place] if decision["searches"] else never[place]
        default.append(own.get(place) or {**like, "seconds": like["seconds"] + decision["seconds"]})
    return {"never": never, "FLARE": flare, "default": default, "always": [*always.values()]}


def estimate(values: Sequence[float], results: Sequence[Row]) -> tuple[float, float]:
    """A mean, and half its 95% interval. A sampled result stands for `weight` of them."""
    weights = [result.get("weight", 1) for result in results]
    mean = fmean(values, weights)
    squares = sum((w * (value - mean)) ** 2 for value, w in zip(values, weights, strict=True))
    return mean, 1.96 * math.sqrt(squares) / sum(weights)


def report(rows: list[Row], policies: dict[str, list[Row]], output: Path) -> None:
    """Print the table and draw the plot, once the answers have grades."""
    answers = {p: [*zip(rows, (r["text"] for r in policies[p]), strict=True)] for p in policies}
    if (grades := read_grades(chain(*answers.values()), output)) is None:
        return
    points, qualities = {}, {}
    print(f"Policy | Searches | CPU seconds | Quality | {' | '.join(GROUPS)}")
    for policy, results in policies.items():
        quality = [POINTS.get(grades[answer_id(*answer)], 0.0) for answer in answers[policy]]
        searches, seconds = (
            estimate([r[name] for r in results], results)[0] for name in ("searches", "seconds")
        )
        points[policy], qualities[policy] = (searches, *estimate(quality, results)), quality
        cells = [searches, seconds, points[policy][1]]
        for group in GROUPS:
            places = [place for place, row in enumerate(rows) if row["group"] == group]
            cells.append(estimate([quality[i] for i in places], [results[i] for i in places])[0])
        print(policy, *(f"{cell:.3f}" for cell in cells), sep=" | ")
    gains = [a - b for a, b in zip(qualities["default"], qualities["always"], strict=True)]
    print("default - always: {:.3f} ± {:.3f}".format(*estimate(gains, policies["default"])))
    plot(points, output / "searches.png")


def plot(points: dict[str, tuple[float, float, float]], file: Path) -> None:
    """Quality, with its 95% interval, against searches."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for policy, (searches, quality, spread) in points.items():
        colour = "tab:blue" if policy == "default" else "0.4"
        axes.errorbar(searches, quality, spread, fmt="o", color=colour)
        axes.annotate(policy, (searches, quality), (7, 0), textcoords="offset points")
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
    parser.add_argument("--passages", type=int, default=1, help="how many a search returns")
    parser.add_argument("--max-new-tokens", type=int, default=120)
    parser.add_argument("--flare-step", type=int, default=1, help="run every nth that it searches")
    parser.add_argument("--only", choices=["encoder", "never"], help="run this part alone")
    parser.set_defaults(batch_size=20)
    args = parser.parse_args(arguments)

    rows = workload(args)
    if args.only == "encoder":
        decide(EvidenceScorer(), rows, args, "encoder")
        return
    lm = ConfidenceLM.from_pretrained(args.model)
    lm.generate("Hello", max_new_tokens=1)  # Loads it.
    if args.only == "never":
        write_alone(lm, rows, args)
        return
    policies = run_policies(lm, rows, args)
    print(f"The default searches at some point for: {shares(rows, policies['default'])}")
    report(rows, policies, args.output)


if __name__ == "__main__":
    main(sys.argv[1:])
