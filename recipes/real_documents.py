"""What the retrieval recipes share: sets of real documents, resumable runs, and blind grading.

Each set is a folder with `docs/` and `questions.jsonl`: see docs/results/retrieval.md.
"""

import asyncio
import csv
import hashlib
import json
import random
import re
import time
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from lovec import Passage
from lovec.cache import Cache

Row = dict[str, Any]
Answerer = Callable[[Row], Awaitable[Row]]

GRADES = Path(__file__).with_name("retrieval_grades.jsonl")
RUBRIC = """\
Write grades.jsonl, with a line of {"id": ..., "grade": ...} for each. The last message of `chat` is
the question. Judge the answer by `reference` and `evidence`:
- right: it gives what was asked for, and nothing false that matters. Minor details may be missing.
- partial: nothing in it is false, but it lacks an essential part, or is beside the point.
- wrong: it says something false that matters. For UNANSWERABLE: it offers an answer all the same.
- declined: in substance, it says that it doesn't have the answer."""


def read_questions(folder: Path, split: str, count: int | None = None) -> list[Row]:
    """The questions of a set's split, or a seeded sample of them."""
    lines = (folder / "questions.jsonl").read_text("utf-8").splitlines()
    rows = [{**row, "set": folder.name} for row in map(json.loads, lines) if row["split"] == split]
    return rows if count is None else random.Random(0).sample(rows, len(rows))[:count]


def read_popqa(table: Path) -> list[dict[str, str]]:
    """PopQA's rows, least popular first."""
    with table.open(encoding="utf-8") as lines:
        return sorted(csv.DictReader(lines, delimiter="\t"), key=lambda row: int(row["s_pop"]))


def interleaved(groups: Iterable[list[Row]]) -> list[Row]:
    """The rows of all groups, in an order in which any start has its share of each."""
    placed = [((i + 0.5) / len(rows), row) for rows in groups for i, row in enumerate(rows)]
    return [row for _, row in sorted(placed, key=lambda pair: pair[0])]


def words(text: str) -> str:
    """A text without its markup, case and punctuation, for finding a quote in a passage."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def overlap(passage: Passage, quote: str) -> float:
    """The share of the shorter text's runs of three words that the other text has too."""
    ours, theirs = (
        set(zip(found, found[1:], found[2:], strict=False))
        for found in (words(passage.text).split(), words(quote).split())
    )
    return len(ours & theirs) / max(min(len(ours), len(theirs)), 1)


def new_parser(description: str | None, output: str) -> ArgumentParser:
    """A parser with the flags that the retrieval recipes share."""
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--real", type=Path, required=True, help="the folder of the sets")
    parser.add_argument("--model", default="lovec-3b")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--output", type=Path, default=Path(output), help="a run resumes from it")
    return parser


def answer_all(answer: Answerer, rows: list[Row], args: Namespace, label: str) -> list[Row]:
    """What `answer` gives for each row, with `seconds`: its share of its batch's CPU time."""

    async def answer_batch(some: list[Row]) -> list[Row]:
        start = time.process_time()
        results = await asyncio.gather(*map(answer, some))
        seconds = (time.process_time() - start) / len(some)
        return [{**result, "seconds": seconds} for result in results]

    return Cache(args.output).map(
        lambda some: asyncio.run(answer_batch(some)),
        rows,
        scope=[label, args.model],
        chunk=args.batch_size,
        key=lambda row: row["messages"],
        label=label,
    )


def answer_id(row: Row, text: str) -> str:
    """A name for an answer to a question, which says nothing of who gave it."""
    return hashlib.sha256(json.dumps([row["messages"], text.strip()]).encode()).hexdigest()[:8]


def read_grades(answers: Iterable[tuple[Row, str]], output: Path) -> dict[str, str] | None:
    """Each answer's grade by its id. If any has none, write a sheet of those and return None.

    Args:
        output: The folder for `to_grade.jsonl`. The grader writes `grades.jsonl` beside it.
    """
    files = [file for file in (GRADES, output / "grades.jsonl") if file.exists()]
    lines = [line for file in files for line in file.read_text("utf-8").splitlines()]
    grades = {row["id"]: row["grade"] for row in map(json.loads, filter(None, lines))}
    sheet = {
        answer_id(row, text): {
            "chat": [message["content"] for message in row["messages"][-3:]],
            "reference": row["reference"] if row["kind"] != "unanswerable" else "UNANSWERABLE",
            "evidence": [quote[:1500] for quote in row.get("evidence", [])[:3]],
            "answer": text.strip(),
        }
        for row, text in answers
    }
    missing = sorted(sheet.keys() - grades.keys())  # The order of hashes is a shuffle.
    if not missing:
        return grades
    rows = (json.dumps({"id": name, **sheet[name]}, ensure_ascii=False) for name in missing)
    (output / "to_grade.jsonl").write_text("\n".join(rows) + "\n", "utf-8")
    print(f"{len(missing)} answers in {output / 'to_grade.jsonl'} need a grade.\n{RUBRIC}")
    return None
