"""Rated rows, files of them, and running a recipe in this process."""

import json
import runpy
from pathlib import Path

from lovec.judges import Judge

ROOT = Path(__file__).parent.parent
TRUE, FALSE = "Cats purr", "Pigs can fly"


def row(*rated, **fields):
    answer = " ".join(text for text, _ in rated)
    sentences = [
        {"text": t, "start": answer.index(t), "end": answer.index(t) + len(t), "factuality": f}
        for t, f in rated
    ]
    return {"question": "Q?", "answer": answer, "sentences": sentences, **fields}


def write(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def read(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def recipe(name, *arguments):
    runpy.run_path(str(ROOT / "recipes" / f"{name}.py"))["main"](list(map(str, arguments)))


class TableJudge(Judge):
    """Rates a sentence by a table, and any other as `default`."""

    needs_evidence = False

    def __init__(self, ratings=(), default=10):
        self.ratings, self.default = dict(ratings), default

    def rate_batch(self, cases):
        return [[self.ratings.get(s, self.default) for s in case.sentences] for case in cases]
