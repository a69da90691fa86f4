"""Time the 4-bit engine, scores included, beside llama.cpp's plain decoding of the same model.

python recipes/benchmark_engine.py --llama-bench build/bin/llama-bench --gguf smollm3-q4_0.gguf

The two take turns, on the same number of threads. They share a tokenizer, so a ratio of tokens is
one of words. docs/engines.md says how to build llama-bench and the GGUF file.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from statistics import median

from lovec import ConfidenceLM
from lovec.backends.local.four_bit import default_threads
from lovec.data.bundled import bundled_path
from lovec.errors import exit_on_error
from lovec.evaluation.tables import Cell, Table
from lovec.types.rated import read_rated

QUESTION = "Tell me about the history of Rome, at length."
READ, WRITTEN = 500, 128
WRITING, READING = "writing, tokens/s", f"reading {READ} tokens, tokens/s"


def ours(lm: ConfidenceLM, prompt: str) -> dict[str, float]:
    def timed(question: str, tokens: int) -> tuple[float, int]:
        start = time.perf_counter()
        answer = lm.generate(question, max_new_tokens=tokens)
        return time.perf_counter() - start, answer.usage.output_tokens

    timed(QUESTION, 1)  # As in llama-bench, writing is timed without its prompt.
    seconds, written = timed(QUESTION, WRITTEN)
    return {WRITING: written / seconds, READING: READ / timed(prompt, 1)[0]}


def theirs(args: argparse.Namespace) -> dict[str, float]:
    flags = ["-m", args.gguf, "-t", args.threads, "-p", READ, "-n", WRITTEN, "-r", 1, "-o", "json"]
    output = subprocess.check_output([args.llama_bench, *map(str, flags), "--no-warmup"])
    return {WRITING if run["n_gen"] else READING: run["avg_ts"] for run in json.loads(output)}


def prompts(lm: ConfidenceLM, count: int) -> list[str]:
    """Texts of `READ` tokens, each with a start of its own, so that none is in the cache."""
    tokenizer = lm.prompter.tokenizer
    assert tokenizer is not None
    rows = read_rated([bundled_path("data/answers.jsonl")], "train")
    texts = [" ".join(row.answer for row in rows[20 * i :][:20]) for i in range(count)]
    return [tokenizer.convert_tokens_to_string(tokenizer.tokenize(t)[:READ]) for t in texts]


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="lovec-3b")
    parser.add_argument("--llama-bench", metavar="PROGRAM", required=True)
    parser.add_argument("--gguf", metavar="FILE", required=True)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=3)
    args = parser.parse_args(arguments)

    start = time.perf_counter()
    lm = ConfidenceLM.from_pretrained(args.model, backend="4bit", threads=args.threads)
    lm.generate("Hello.", max_new_tokens=1)
    print(f"From loading to a first scored token: {time.perf_counter() - start:.1f} s", flush=True)
    turns = [(ours(lm, prompt), theirs(args)) for prompt in prompts(lm, args.repeats)]
    rows: dict[str, dict[str, Cell]] = {
        part: {
            "lovec": median(a[part] for a, _ in turns),
            "llama.cpp": median(b[part] for _, b in turns),
            "ratio": median(a[part] / b[part] for a, b in turns),
        }
        for part in (WRITING, READING)
    }
    print(Table("part", rows).to_markdown())
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1:])
