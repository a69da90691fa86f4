"""Measure a scorer's confidences, and the baselines', against ratings. Run it again to resume."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lovec.cli.options import add_model, url_key
from lovec.data.bundled import own_or_bundled
from lovec.data.catalog import READERS, load_questions
from lovec.evaluation.answers import MODES
from lovec.evaluation.experiment import Experiment, Plan
from lovec.evaluation.methods import METHODS, OURS
from lovec.evaluation.report import Report
from lovec.evaluation.selection import GROUPS
from lovec.judges.options import JudgeOptions
from lovec.model import DEFAULT_MODEL, ConfidenceLM
from lovec.training.curves import Curve
from lovec.types.decoding import Decoding

NOT_STORED = ("output", "overwrite", "cache", "url", "judge_url")  # A URL may hold a password.


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command's flags."""
    parser = argparse.ArgumentParser(prog="lovec evaluate", description=__doc__)
    add_model(parser)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--settings", help="the served model's settings file or folder")
    parser.add_argument("--base-model", help="for the baselines, if the settings name none")
    parser.add_argument("--dataset", default="rated", choices=READERS, help="the format of --data")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"])
    parser.add_argument("--evidence", help="a file of entity and evidence")
    parser.add_argument("--mode", default="iterative", choices=MODES)
    parser.add_argument("--split", default="test", choices=["train", "dev", "test", "all"])
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=GROUPS)
    parser.add_argument("--methods", nargs="+", default=[OURS], choices=METHODS)
    parser.add_argument("--compare", nargs="+", default=[], help="other models to show beside it")
    parser.add_argument(
        "--peers",
        nargs="+",
        type=own_or_bundled,
        help="files of other tools' confidences, likewise",
    )
    parser.add_argument("--limit", type=int, help="so many random entities of each group")
    parser.add_argument("--dev-limit", type=int, help="so many to calibrate on; 0 for none")
    parser.add_argument("--luq-samples", type=int, default=5)
    parser.add_argument("--max-new-tokens", type=int, default=120)
    parser.add_argument("--output", type=Path, default=Path("runs/evaluation"))
    parser.add_argument("--overwrite", action="store_true", help="replace other results there")
    JudgeOptions.add_to(parser)
    args = parser.parse_args(arguments)
    if (args.url and not args.model) or (args.settings and not args.url):
        parser.error("--url needs --model, and --settings needs --url")
    if args.mode == "short-form" and args.judge == "local":
        args.judge = "alias"
    return args


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec evaluate`."""
    args = parse(arguments)
    judging = JudgeOptions.from_args(args)
    fields = {name: value for name, value in vars(args).items() if name in Plan.__annotations__}
    plan = Plan(**fields, decoding=Decoding.parse({"max_new_tokens": args.max_new_tokens}))
    questions = load_questions(args.dataset, list(map(own_or_bundled, args.data)), args.evidence)
    if plan.mode != "iterative" or not all(question.rated for question in questions):
        questions = judging.checkable(questions, short=plan.mode == "short-form")
    plan.select(questions)
    setup = {name: value for name, value in vars(args).items() if name not in NOT_STORED}
    setup["model"] = args.model or ("lovec-360m" if args.scorer == "tags" else DEFAULT_MODEL)
    report = Report(args.output, setup, overwrite=args.overwrite)

    if args.url:
        served = {"settings": args.settings, "device": args.device, "api_key": url_key()}
        lm = ConfidenceLM.from_server(args.url, args.model, scorer=args.scorer, **served)
    else:
        lm = ConfidenceLM.from_pretrained(
            args.model, scorer=args.scorer, backend=args.backend, **plan.loading
        )
    cache = args.cache or (report.own_cache if args.url else True)
    judge = partial(judging.load_judge, sheets=args.output, device=args.device)
    sections = Experiment(lm, questions, plan, judge, cache).run()
    curves = [Curve.find(folder) for folder in [args.model, *args.compare] if folder]
    print(report.write(sections, [curve for curve in curves if curve]))
    print(f"The report is {args.output / 'report.html'}")
