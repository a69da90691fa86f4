"""Measure `FolderRetriever`: how often it finds the answer, its speed, and how both grow.

Each set is a folder with `docs/` and `questions.jsonl`: see docs/results/search.md.
"""

import argparse
import json
import random
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from transformers import AutoTokenizer

from lovec import FolderRetriever, Passage
from lovec.documents.folder import EMBEDDING_MODEL


def triples(text: str) -> set[tuple[str, ...]]:
    """A text's runs of three words, without markup, case or the targets of links."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=\])\([^()\n]*\)", "", text).casefold())
    return set(zip(words, words[1:], words[2:], strict=False)) or {tuple(words)}


def has_answer(passage: Passage, row: dict[str, Any]) -> bool:
    """Whether it is from the question's file, and it and a quote share half of the shorter one."""
    own = triples(passage.text.removeprefix(f"# {passage.metadata.get('heading')}\n"))
    quotes = map(triples, row["evidence"])
    shares = (len(own & quote) / min(len(own), len(quote)) for quote in quotes)
    return passage.name in row["file"] and max(shares) >= 0.5


def recall(sets: list[Path], split: str, embeddings: str) -> None:
    """Print how many answerable questions have the answer in their first 1, 3 and 6 passages."""
    for folder in sets:
        rows = map(json.loads, (folder / "questions.jsonl").read_bytes().splitlines())
        asked = [row for row in rows if row["split"] == split and row["evidence"]]
        asked = [row for row in asked if row["kind"] != "unanswerable"]
        for model in (None, embeddings):
            search = FolderRetriever(folder / "docs", k=6, embeddings=model)
            hits: dict[str, list[list[bool]]] = {"first turns": [], "follow-ups": []}
            for row in asked:
                turns = [turn["content"] for turn in row["messages"] if turn["role"] == "user"]
                passages = search(turns[-1], earlier="".join(turns[-2:-1]))
                found = [has_answer(passage, row) for passage in passages]
                hits["follow-ups" if turns[1:] else "first turns"].append(found)
            for kind, some in hits.items():
                counts = {k: sum(any(found[:k]) for found in some) for k in (1, 3, 6)}
                print(f"{folder.name}, {model or 'keywords'}, {len(some)} {kind}: {counts}")


def speed(sets: list[Path], characters: int, embeddings: str) -> None:
    """Print the cost of indexing, with no cache, a folder made of a seeded draw of the sets' files.

    Each file gets a name of its own, so none shares the embeddings of another.
    """
    files = sorted(file for folder in sets for file in (folder / "docs").rglob("*.md"))
    chance, size, number = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as made:
        Path(made, "first.md").write_text("This loads the model.")
        search = FolderRetriever(made, embeddings=embeddings, cache=False)
        before = _megabytes()
        while size < characters:
            text, number = chance.choice(files).read_text("utf-8"), number + 1
            size += Path(made, f"page-{number}.md").write_text(text, "utf-8")
        seconds = _seconds(partial(search, "leave"))
        print(
            f"{size:,} characters, {number} files: {seconds:.1f} s, {size / seconds:,.0f} a second"
        )
        print(f"Peak memory: {before:.0f} MB before, {_megabytes():.0f} MB after")
        times = [_seconds(partial(search, f"How do I request {n} days off?")) for n in range(11)]
        print(f"A search: {1000 * statistics.median(times):.0f} ms")
        Path(made, "new.md").write_text("Wombats are welcome.")
        print(f"The search that meets a new file: {_seconds(partial(search, 'wombat')):.2f} s")


def stand_in(folder: str) -> str:
    """Save a random table of word vectors as wide as the default model's, which costs little."""
    tokenizer: Any = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    table = StaticEmbedding(tokenizer, embedding_dim=384)
    SentenceTransformer(modules=[table]).save(folder, create_model_card=False)
    return folder


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["recall", "speed"])
    parser.add_argument("sets", type=Path, nargs="+", help="the sets' folders")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--characters", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--stand-in", action="store_true", help="time all but the model")
    parser.add_argument("--embeddings", default=EMBEDDING_MODEL)
    args = parser.parse_args()
    if args.measure == "recall":
        recall(args.sets, args.split, args.embeddings)
    else:
        with tempfile.TemporaryDirectory() as saved:
            embeddings = stand_in(saved) if args.stand_in else args.embeddings
            for characters in args.characters:
                speed(args.sets, characters, embeddings)
