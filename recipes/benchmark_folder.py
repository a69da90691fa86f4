"""Measure `FolderRetriever`: how often it finds the answer, and its speed on many pages."""

import argparse
import json
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lovec import FolderRetriever
from lovec.documents.folder import EMBEDDING_MODEL

HANDBOOK = Path(__file__).parent.parent / "examples" / "handbook"
BOOKS = (HANDBOOK, HANDBOOK.with_name("tenants"))


def searches_of(book: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in (book / "searches.jsonl").read_bytes().splitlines()]


def recall() -> None:
    """A search succeeds at k if one of its first k passages has the words of the answer."""
    for embeddings in (None, EMBEDDING_MODEL):
        hits: dict[str, list[list[bool]]] = {}
        times = []
        for book in BOOKS:
            retriever = FolderRetriever(book / "docs", embeddings=embeddings)
            for row in searches_of(book):
                passages = retriever(row["query"])
                hits.setdefault(row["set"], []).append([row["words"] in p.text for p in passages])
                times.append(timed(partial(retriever, row["query"])))
        for name, rows in hits.items():
            found = {k: sum(any(hit[:k]) for hit in rows) for k in (1, 3, retriever.k)}
            print(f"{embeddings or 'keywords'}, {len(rows)} {name} questions, found at k: {found}")
        report("A search of a handbook", times)


def speed(pages: int) -> None:
    """Each page is a file: two of the handbook's, with a tenth of the words made up."""
    chance = random.Random(0)
    texts = [file.read_text() for file in sorted((HANDBOOK / "docs").iterdir())]

    def vary(word: re.Match[str]) -> str:
        return f"{word[0]}{chance.randrange(500)}" if chance.random() < 0.1 else word[0]

    with tempfile.TemporaryDirectory() as folder:
        for number in range(pages):
            file = Path(folder, f"part-{number % 100}", f"{number}.md")
            file.parent.mkdir(exist_ok=True)
            file.write_text(re.sub("[a-z]{4,}", vary, "\n".join(chance.sample(texts, 2))))
        built: list[FolderRetriever] = []
        report(f"Indexing {pages} pages", [timed(lambda: built.append(FolderRetriever(folder)))])
        searches = [partial(built[0], row["query"]) for row in searches_of(HANDBOOK)]
        report("A search straight after another", [timed(search) for search in searches])
        report("A search that checks every file", [timed(s, pause=1.1) for s in searches[:10]])
        file.write_text("Wombats are welcome.")
        report("The search that meets a change", [timed(searches[0], pause=1.1)])
        print("The change is found:", "Wombats" in built[0]("wombat")[0].text)


def timed(work: Callable[[], object], pause: float = 0) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU time."""
    time.sleep(pause)
    clock, cpu = time.perf_counter(), time.process_time()
    work()
    return 1000 * (time.perf_counter() - clock), 1000 * (time.process_time() - cpu)


def report(what: str, times: list[tuple[float, float]]) -> None:
    clock, cpu = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"{what}: {clock:,.1f} ms ({cpu:,.1f} ms of CPU time), median of {len(times)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["recall", "speed"])
    parser.add_argument("--pages", type=int, default=10_000)
    args = parser.parse_args()
    recall() if args.measure == "recall" else speed(args.pages)
