"""Have a model answer questions and a judge rate the sentences, as data to train on.

Run the same command again to go on after a stop.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from lovec.cache import Cache
from lovec.cli.options import url_key
from lovec.data.bundled import own_or_bundled
from lovec.data.catalog import READERS, load_questions
from lovec.data.wikipedia import WIKIPEDIA_API, add_articles
from lovec.files import progress_folder
from lovec.judges.options import JudgeOptions
from lovec.labelling.output import Labelling
from lovec.loading.engines import Engine
from lovec.plain import load_plain
from lovec.types.checks import check_count
from lovec.types.decoding import Decoding


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command's flags."""
    parser = argparse.ArgumentParser(prog="lovec label", description=__doc__)
    parser.add_argument("data", nargs="+", help=".jsonl, .json, .csv, .tsv, or .txt with names")
    parser.add_argument("--output", type=Path, default=Path("runs/rated.jsonl"))
    parser.add_argument("--dataset", default="questions", choices=READERS, help="the files' format")
    parser.add_argument("--evidence", help="a file of entity and evidence")
    parser.add_argument("--wikipedia", action="store_true", help="fetch missing evidence there")
    parser.add_argument("--wikipedia-api", default=WIKIPEDIA_API)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--backend", choices=get_args(Engine))
    parser.add_argument("--url", help="an OpenAI-compatible API that serves --model")
    parser.add_argument("--max-new-tokens", type=int, default=120)
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--batch-size", type=int, default=32)
    JudgeOptions.add_to(parser)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec label QUESTIONS --output FILE`."""
    args = parse(arguments)
    judging, cache = JudgeOptions.from_args(args), Cache(args.cache or True)
    decoding = Decoding.parse(
        {"max_new_tokens": args.max_new_tokens, "temperature": args.temperature, "seed": 0}
    )
    check_count(args.batch_size, "--batch-size")
    questions = load_questions(args.dataset, map(own_or_bundled, args.data), args.evidence)
    if args.wikipedia:
        add_articles(questions, cache, args.wikipedia_api)
    setup = (
        f"model {args.model}, temperature {args.temperature:g}, {args.max_new_tokens} tokens, "
        f"judge {judging.description}"
    )
    labelling, added = Labelling(judging.checkable(questions), args.output, setup), 0
    if labelling.waiting:
        key: dict[str, Any] = {"api_key": url_key()} if args.url else {}
        lm = load_plain(args.model, args.url, args.backend, **key)
        # Answers last only as long as the run: a served model may change under its name.
        progress = progress_folder(args.output)
        judge, answers = judging.load_judge(lambda: lm), Cache(args.cache or progress)
        added = labelling.run(lm, judge, decoding, answers, args.batch_size)
        shutil.rmtree(progress, ignore_errors=True)
    print(f"Added {added} rated answers to {args.output}")
