"""Time the transformers backend on the CPU, and print a line of JSON for each part.

python recipes/benchmark_speed.py
python recipes/benchmark_speed.py --parts free-form-1 tagging

`first` and `second` are the two sides of `ratio`, in seconds; docs/results.md says what they are.
"""

import argparse
import json
from collections.abc import Callable

from lovec.errors import exit_on_error
from lovec.evaluation.selection import sample_questions
from lovec.evaluation.speed import Figures, SpeedBenchmark
from lovec.types.rated import read_rated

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
    parser.add_argument("--model", help="default: the bundled adapter")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, choices=range(1, 6), default=3)
    args = parser.parse_args()

    rows = sample_questions(read_rated(args.data, "dev"), 80)
    benchmark = SpeedBenchmark(args.model, rows, args.repeats)
    for part in args.parts:
        figures = {name: round(value, 3) for name, value in PARTS[part](benchmark).items()}
        print(json.dumps({part: figures}), flush=True)


if __name__ == "__main__":
    main()
