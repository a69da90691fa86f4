"""Time the transformers backend on the CPU, and print a line of JSON for each part.

python recipes/benchmark_speed.py
python recipes/benchmark_speed.py --parts free-form-1 tagging

`first` and `second` are the two sides of `ratio`, in seconds. Each part says what they are.
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from lovec.errors import exit_on_error
from lovec.evaluation.plan import pick
from lovec.model import ConfidenceLM
from lovec.plain import load_base
from lovec.scorers.baselines import LUQ
from lovec.text.tags import format_tag
from lovec.types.rated import RatedAnswer, read_rated

BATCH = 16

Figures = dict[str, float]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _per_word(write: Callable[[], list[str]]) -> float:
    start = time.perf_counter()
    words = sum(len(text.split()) for text in write())
    return (time.perf_counter() - start) / words


def _sentences(rows: Sequence[RatedAnswer]) -> list[list[str]]:
    return [[sentence.text for sentence in row.sentences] for row in rows]


class SpeedBenchmark:
    """Each method times both sides of a ratio in turn, `repeats` times, and gives medians."""

    def __init__(self, model: str, rows: Sequence[RatedAnswer], repeats: int) -> None:
        self.model, self.rows, self.repeats = model, rows, repeats
        self.lm = ConfidenceLM.from_pretrained(model, device="cpu")
        base = self.lm.settings.base_model or self.lm.name
        self.plain: Any = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(base, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self._generate_plain(["Hello."], 4)  # Warm up both sides.
        self.lm.generate("Hello.", max_new_tokens=4)

    def free_form(self, batch: int, tokens: int) -> Figures:
        """Seconds per word of answer: ours with its tags, and plain `generate` without."""

        def questions(repeat: int) -> list[str]:
            return [row.question for row in self.rows[repeat * batch :][:batch]]

        def ours(repeat: int) -> list[str]:
            answers = self.lm.generate_batch(
                questions(repeat), max_new_tokens=tokens, batch_size=batch, progress=False
            )
            return [answer.text for answer in answers]

        return self._compare(
            lambda i: _per_word(lambda: ours(i)),
            lambda i: _per_word(lambda: self._generate_plain(questions(i), tokens)),
        )

    def tagging(self) -> Figures:
        """Seconds to tag a batch, and for one pass over its tagged texts, with no logits."""
        rows = self.rows[:BATCH]
        texts = [
            self.lm.prompter.render(row.question) + " ".join(s + format_tag(5) for s in sentences)
            for row, sentences in zip(rows, _sentences(rows), strict=True)
        ]

        @torch.inference_mode()
        def forward() -> None:
            self.plain.base_model(**self._encode(texts), use_cache=False)

        return self._compare(lambda _: self._tag(rows), lambda _: _seconds(forward))

    def luq(self) -> Figures:
        """Seconds for LUQ with 10 samples, and to tag the same batch. LUQ is slow: it runs once."""
        rows, base = self.rows[:BATCH], load_base(self.lm)
        sampler = base.with_scorer(LUQ(base.model, samples=10))
        luq = _seconds(lambda: sampler.tag_batch([row.question for row in rows], _sentences(rows)))
        ours = median(self._tag(rows) for _ in range(self.repeats))
        return {"luq": luq, "tagging": ours, "ratio": luq / ours}

    def more_sentences(self, few: int = 4) -> Figures:
        """Seconds to tag an answer of ten times as many sentences, and one of `few`."""
        pool = [sentence for answer in _sentences(self.rows) for sentence in answer][: 10 * few]

        def tag(sentences: list[str]) -> float:
            self.lm.tag("Hello.", "Hello.")  # Leaves nothing of the last text in the cache.
            return _seconds(lambda: self.lm.tag(self.rows[0].question, sentences))

        return self._compare(
            lambda _: tag(pool), lambda _: sum(tag(pool[i::10]) for i in range(10)) / 10
        )

    def more_prompts(self, few: int = 8) -> Figures:
        """Seconds to tag the first sentences of ten times `few` answers, and of a tenth of them."""
        rows = [row.model_copy(update={"sentences": row.sentences[:1]}) for row in self.rows]
        rows = rows[: 10 * few]
        return self._compare(
            lambda _: self._tag(rows, few),
            lambda _: sum(self._tag(rows[i * few :][:few], few) for i in range(10)) / 10,
        )

    def memory(self) -> Figures:
        """Peak GB of a fresh process: after one answer, and after 16 and 160 more, 16 at a time."""
        questions = [row.question for row in self.rows]
        with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            return pool.submit(_peaks, self.model, questions).result()

    def _compare(self, first: Callable[[int], float], second: Callable[[int], float]) -> Figures:
        times = [(first(repeat), second(repeat)) for repeat in range(self.repeats)]
        return {
            "first": median(a for a, _ in times),
            "second": median(b for _, b in times),
            "ratio": median(a / b for a, b in times),
        }

    def _tag(self, rows: Sequence[RatedAnswer], batch: int = BATCH) -> float:
        questions, texts = [row.question for row in rows], _sentences(rows)
        return _seconds(
            lambda: self.lm.tag_batch(questions, texts, batch_size=batch, progress=False)
        )

    def _encode(self, texts: list[str]) -> Any:
        return self.tokenizer(texts, padding=True, add_special_tokens=False, return_tensors="pt")

    def _generate_plain(self, questions: list[str], tokens: int) -> list[str]:
        inputs = self._encode([self.lm.prompter.render(question) for question in questions])
        output = self.plain.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        new = output[:, inputs["input_ids"].shape[1] :]
        return list(self.tokenizer.batch_decode(new, skip_special_tokens=True))


def _peaks(model: str, questions: list[str]) -> Figures:
    def peak() -> float:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9

    lm = ConfidenceLM.from_pretrained(model, device="cpu")
    lm.generate(questions[0], max_new_tokens=100)
    peaks = {"1 prompt": peak()}
    for count in (BATCH, 10 * BATCH):
        lm.generate_batch((questions * count)[:count], max_new_tokens=4, progress=False)
        peaks[f"{count} prompts"] = peak()
    return peaks


PARTS: dict[str, Callable[[SpeedBenchmark], Figures]] = {
    "free-form-1": lambda benchmark: benchmark.free_form(batch=1, tokens=100),
    "free-form-16": lambda benchmark: benchmark.free_form(batch=16, tokens=64),
    "tagging": SpeedBenchmark.tagging,
    "luq": SpeedBenchmark.luq,
    "more-sentences": SpeedBenchmark.more_sentences,
    "more-prompts": SpeedBenchmark.more_prompts,
    "memory": SpeedBenchmark.memory,
}


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="lovec-360m")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, choices=range(1, 6), default=3)
    args = parser.parse_args()

    rows = pick([row for row in read_rated(args.data, "dev") if not row.context], 80)
    benchmark = SpeedBenchmark(args.model, rows, args.repeats)
    for part in args.parts:
        figures = {name: round(value, 3) for name, value in PARTS[part](benchmark).items()}
        print(json.dumps({part: figures}), flush=True)


if __name__ == "__main__":
    main()
