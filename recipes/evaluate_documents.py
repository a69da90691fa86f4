"""Compare `grounded=True` with plain search-then-answer, on real documents.

python -m recipes.evaluate_documents answers --real real/ --split test
python -m recipes.evaluate_documents encoder --real real/ --split test

`answers` writes the answers and a shuffled sheet for a grader. Run it again for the table. The
baseline has the same model, search and prompt, reads all that is found, and shows whatever the
model writes. `encoder` counts the declines that the small encoder makes before any writer is asked.
"""

import json
import sys
from argparse import Namespace
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean

from lovec import AdaptiveRAG, Answer, ConfidenceLM, FolderRetriever, Passage, runtime
from lovec.backends.plain import plain_transcript, reply
from lovec.retrieval.heads import weigh
from lovec.retrieval.instruction import instruction_for
from lovec.retrieval.queries import last_questions
from lovec.scorers import Claim
from lovec.text.prompts import with_instruction
from lovec.types.decoding import Decoding
from recipes.real_documents import (
    Row,
    answer_all,
    answer_id,
    interleaved,
    new_parser,
    overlap,
    read_grades,
    read_questions,
)

SETS = ("staff", "tool", "mtrag_govt", "mtrag_cloud")
COUNTS = (30, 30, 20, 20)
RESERVE = Path(__file__).with_name("reserve_questions.jsonl")
_USED_TURNS = 40
"""The reserve passes over so many test turns of each MTRAG set, which have been read."""


def sample(args: Namespace, name: str, count: int) -> list[Row]:
    """Seeded questions of a set, with its share of unanswerable ones.

    The reserve has questions of its own on `staff` and `tool`, and MTRAG's next test questions.
    """
    is_reserve, skipped = args.split == "reserve", 0
    rows = read_questions(args.real / name, "test" if is_reserve else args.split, 10**6)
    if is_reserve:
        lines = RESERVE.read_text("utf-8").splitlines()
        own = [row for row in map(json.loads, lines) if row["set"] == name]
        rows, skipped = (own, 0) if own else (rows, _USED_TURNS)
    kinds = ([row for row in rows if (row["kind"] == "unanswerable") == is_] for is_ in (0, 1))
    return interleaved(kinds)[skipped:][:count]


def search_for(row: Row, searches: dict[str, FolderRetriever]) -> list[Passage]:
    """What a grounded answer's first search finds."""
    earlier, last = last_questions(row["messages"])
    return searches[row["set"]](last, earlier=earlier)


async def answer_grounded(lm: ConfidenceLM, searches: dict[str, FolderRetriever], row: Row) -> Row:
    """The answer with default arguments."""
    rag = AdaptiveRAG(lm, searches[row["set"]], grounded=True)
    return (await rag.agenerate(row["messages"])).to_dict()


async def answer_plain(lm: ConfidenceLM, searches: dict[str, FolderRetriever], row: Row) -> Row:
    """The baseline's answer, which is not scored."""
    context = [passage.full_text for passage in search_for(row, searches)]
    chat = with_instruction(row["messages"], instruction_for(row["messages"][-1]["content"]))
    written = await runtime.arun(reply(lm, plain_transcript(lm, chat, context), Decoding()))
    return {"text": written.text, "declined": False}


METHODS = {"grounded": answer_grounded, "plain": answer_plain}


def count_declines(searches: dict[str, FolderRetriever], rows: list[Row], args: Namespace) -> None:
    """The encoder's verdicts."""

    async def decide(row: Row) -> Row:
        claim = Claim("", row["messages"], tuple(search_for(row, searches)))
        (chance,) = await runtime.arun(weigh(None, claim, "answers"))
        return {"chance": chance}

    rows = [row for row in rows if row["kind"] != "small_talk"]
    results = answer_all(decide, rows, args, "encoder")
    for name, wanted in (("answerable", False), ("unanswerable", True)):
        pairs = zip(rows, results, strict=True)
        chances = [r["chance"] for row, r in pairs if (row["kind"] == "unanswerable") == wanted]
        print(f"{name}: {sum(chance < 0.5 for chance in chances)} of {len(chances)} declined")
        print(*(f"{chance:.2f}" for chance in sorted(chances)))
    print(f"{fmean(r['seconds'] for r in results):.2f} CPU seconds each")


def count(pairs: list[tuple[Row, Row]], method: str, grades: dict[str, str]) -> str:
    """A row of the table."""
    found: Counter[str] = Counter()
    for row, result in pairs:
        answer = result[method]
        grade = "declined" if answer["declined"] else grades[answer_id(row, answer["text"])]
        kind = row["kind"] if row["kind"] in ("unanswerable", "small_talk") else "answerable"
        found.update([kind, f"{kind} {grade}", grade])
    cells = [
        *(found[f"answerable {grade}"] for grade in ("right", "partial", "declined")),
        f"{found['unanswerable declined']} of {found['unanswerable']}",
        f"{found['wrong']} of {len(pairs)}",
    ]
    return f"{method} | {found['answerable']} | " + " | ".join(map(str, cells))


def count_found(pairs: list[tuple[Row, Row]], searches: dict[str, FolderRetriever]) -> str:
    """How often words that the reference rests on are in the first results, and in any kept."""
    hits: Counter[str] = Counter()
    for row, result in (asked := [pair for pair in pairs if pair[0]["evidence"]]):
        found, answer = search_for(row, searches), Answer.from_dict(result["grounded"])
        kept = [passage for step in answer.trace for passage in step.passages]
        ways = {"found": found, "in the top three": found[:3], "kept": kept}
        ways["in the top three of both searches"] = (answer.nearest or answer.sources)[:3]
        for name, some in ways.items():
            hits[name] += any(overlap(p, quote) > 0.5 for p in some for quote in row["evidence"])
    return f"of {len(asked)}: " + ", ".join(f"{count} {name}" for name, count in hits.items())


def load(url: str | None, model: str) -> ConfidenceLM:
    """The writer, with its default scorer."""
    if url:
        return ConfidenceLM.from_server(url, model=model)
    return ConfidenceLM.from_pretrained(model)


def compare_answers(searches: dict[str, FolderRetriever], rows: list[Row], args: Namespace) -> None:
    """Write the answers, and print the table once they have grades."""
    results: list[Row] = [{} for _ in rows]
    for method, answer in METHODS.items():
        # Each gets a model that has read none of the passages, so that their times compare.
        with closing(load(args.url, args.model)) as lm:
            lm.generate("Hello", context="Hello", max_new_tokens=1)  # Loads it, and its scorer.
            answers = answer_all(partial(answer, lm, searches), rows, args, method)
        print(f"{method}: {fmean(a.pop('seconds') for a in answers):.1f} CPU seconds each")
        results = [result | {method: a} for result, a in zip(results, answers, strict=True)]
    pairs = list(zip(rows, results, strict=True))
    (args.output / "answers.jsonl").write_text("".join(f"{json.dumps(a | b)}\n" for a, b in pairs))

    shown = [(row, r[m]) for row, r in pairs for m in METHODS if not r[m]["declined"]]
    if (grades := read_grades([(row, a["text"]) for row, a in shown], args.output)) is None:
        return
    print("Set | Method | Answerable | Right | Partial | Declined | Unanswerable, declined | Wrong")
    for name in [*searches, "all"]:
        some = [(row, result) for row, result in pairs if name in (row["set"], "all")]
        for method in METHODS:
            print(name, "|", count(some, method, grades))
        print(name, "|", count_found(some, searches))


def main(arguments: list[str]) -> None:
    tasks = {"answers": compare_answers, "encoder": count_declines}
    parser = new_parser(__doc__, "runs/documents")
    parser.add_argument("task", choices=list(tasks))
    parser.add_argument("--split", default="dev", choices=["dev", "test", "reserve"])
    parser.add_argument("--url", help="a server that has --model, to write in place of lovec-3b")
    parser.add_argument("--counts", type=int, nargs=4, default=COUNTS, help=str(SETS))
    parser.add_argument("--questions", type=int, help="take only so many, with each set's share")
    args = parser.parse_args(arguments)

    counts = {name: n for name, n in zip(SETS, args.counts, strict=True) if n}
    searches = {name: FolderRetriever(args.real / name / "docs") for name in counts}
    rows = interleaved(sample(args, name, count) for name, count in counts.items())
    tasks[args.task](searches, rows[: args.questions], args)


if __name__ == "__main__":
    main(sys.argv[1:])
