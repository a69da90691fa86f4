"""Measure a scorer's confidences, and the baselines', against ratings. Run it again to resume."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lovec.cache import Cache
from lovec.cli.options import add_model, url_key
from lovec.data.bundled import own_or_bundled
from lovec.data.catalog import READERS, load_questions
from lovec.evaluation.experiment import Experiment
from lovec.evaluation.plan import Plan
from lovec.evaluation.report import refuse_other_results, write_report
from lovec.judges.options import JudgeOptions
from lovec.model import ConfidenceLM, default_model
from lovec.training.curves import Curve
from lovec.types.records import validate

NOT_STORED = ("output", "overwrite", "cache", "url", "judge_url")  # A URL may hold a password.


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, Plan]:
    """Return the command's flags, and the plan among them."""
    parser = argparse.ArgumentParser(
        "lovec evaluate", description=__doc__, conflict_handler="resolve"
    )
    add_model(parser)
    parser.add_argument("--settings", help="the served model's settings file or folder")
    parser.add_argument("--dataset", default="rated", choices=READERS, help="the format of --data")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"])
    parser.add_argument("--evidence", help="a file of entity and evidence")
    for name, field in Plan.model_fields.items():
        parser.add_argument(
            "--" + name.replace("_", "-"),
            nargs="+" if isinstance(field.default, list) else None,
            default=field.default,
            help=field.description,
        )
    parser.add_argument("--output", type=Path, default=Path("runs/evaluation"))
    parser.add_argument("--overwrite", action="store_true", help="replace other results there")
    JudgeOptions.add_to(parser)
    args = parser.parse_args(arguments)
    if (args.url and not args.model) or (args.settings and not args.url):
        parser.error("--url needs --model, and --settings needs --url")
    if args.mode == "short-form" and args.judge == "local":
        args.judge = "alias"
    return args, validate("Bad flag", {n: getattr(args, n) for n in Plan.model_fields}, Plan)


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec evaluate`."""
    args, plan = parse(arguments)
    judging = JudgeOptions.from_args(args)
    questions = load_questions(args.dataset, list(map(own_or_bundled, args.data)), args.evidence)
    if plan.mode != "iterative" or not all(question.rated for question in questions):
        questions = judging.checkable(questions, short=plan.mode == "short-form")
    plan.select(questions)
    setup = {k: v for k, v in (vars(args) | plan.model_dump()).items() if k not in NOT_STORED}
    setup["model"] = args.model or default_model(args.scorer)
    # A served model's weights may change under the same name, so its cache lasts for one run.
    run_cache = args.output / "cache"
    if args.overwrite:
        Cache(run_cache).clear()
    else:
        refuse_other_results(args.output, setup)
    args.output.mkdir(parents=True, exist_ok=True)

    if args.url:
        served = {"settings": args.settings, "device": args.device, "api_key": url_key()}
        lm = ConfidenceLM.from_server(args.url, args.model, scorer=args.scorer, **served)
    else:
        lm = ConfidenceLM.from_pretrained(
            args.model, scorer=args.scorer, backend=args.backend, **plan.loading
        )
    cache = args.cache or (run_cache if args.url else True)
    judge = partial(judging.load_judge, sheets=args.output, device=args.device)
    sections = Experiment(lm, questions, plan, judge, cache).run()
    curves = [Curve.find(folder) for folder in [args.model, *args.compare] if folder]
    print(write_report(args.output, setup, sections, [curve for curve in curves if curve]))
    Cache(run_cache).clear()
    print(f"The report is {args.output / 'report.html'}")
