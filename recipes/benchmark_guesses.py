"""Measure how many more answers a search for lovec-3b's guess finds, than the first search alone.

python -m recipes.benchmark_guesses --real real/ --every 4

Each line of `passage_questions.jsonl` has six similar passages of a set, each as its id and the
start of its SHA-256, and model-written questions on them in everyday words. A question has the
places of the passages that answer it, or `partly` do, and a follow-up has the exchange before it.
"""

import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from lovec import ConfidenceLM, FolderRetriever, Passage, runtime
from lovec.generation.draft import Draft
from lovec.retrieval.queries import guessed_answer, last_questions
from lovec.types.decoding import Decoding
from recipes.evaluate_documents import SETS
from recipes.real_documents import Row, answer_all, new_parser

QUESTIONS = Path(__file__).with_name("passage_questions.jsonl")


def answerable() -> Iterator[Row]:
    """The questions that a passage answers, each with those passages' hashes."""
    for group in map(json.loads, QUESTIONS.read_text("utf-8").splitlines()):
        hashes = list(group["passages"].values())
        for asked in (asked for asked in group["questions"] if asked["answers"]):
            texts = [*asked.get("history", []), asked["question"]]
            turns = zip(("user", "assistant", "user"), texts, strict=False)
            yield {
                "set": group["corpus"],
                "messages": [{"role": role, "content": text} for role, text in turns],
                "hashes": [hashes[place] for place in asked["answers"]],
            }


def has_answer(row: Row, passages: list[Passage]) -> bool:
    """Whether one of the passages is labelled as answering the question."""
    hashes = (hashlib.sha256(passage.full_text.encode()).hexdigest() for passage in passages)
    return any(found.startswith(tuple(row["hashes"])) for found in hashes)


def main(arguments: list[str]) -> None:
    parser = new_parser(__doc__, "runs/guesses")
    parser.add_argument("--every", type=int, default=1, help="take one question in so many")
    args = parser.parse_args(arguments)
    lm = ConfidenceLM.from_pretrained(args.model)
    searches = {name: FolderRetriever(args.real / name / "docs", k=12) for name in SETS}

    async def search_twice(row: Row) -> Row:
        search, (earlier, last) = searches[row["set"]], last_questions(row["messages"])
        found = search(last, earlier=earlier)
        draft = Draft(lm.model, lm.scorer, row["messages"])
        guess = await runtime.arun(guessed_answer(draft, found, Decoding()))
        ways = {"six": found[:6], "twelve": found, "two sixes": found[:6] + search(guess)[:6]}
        return {way: has_answer(row, passages) for way, passages in ways.items()}

    results = answer_all(search_twice, list(answerable())[:: args.every], args, "guesses")
    for way in ("six", "twelve", "two sixes"):
        print(f"In {way}: {sum(result[way] for result in results)} of {len(results)}")


if __name__ == "__main__":
    main(sys.argv[1:])
