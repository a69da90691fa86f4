"""Test the paper's claims: SFT, then GRPO, DPO and ORPO from it, and tables that compare them.

Run the same command again to go on after a stop.
"""

import argparse
import shlex
from collections.abc import Sequence
from contextlib import chdir
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, Field

from lovec.checkpoints.settings import SETTINGS_FILE
from lovec.cli import evaluate, train
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.types.records import read_text, validate


class Plan(BaseModel, extra="forbid"):
    """A file like `recipes/configs/reproduce.yaml`.

    Attributes:
        steps: For each output folder, a `train` or `evaluate` command. In it, `$model` and
            `$evidence` stand for the flags of those names.
    """

    format_version: Literal[2]
    model: str
    data: list[str]
    steps: dict[str, Annotated[str, Field(pattern="^(train|evaluate) ")]]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command's flags."""
    parser = argparse.ArgumentParser(prog="lovec reproduce", description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the folder of all the runs")
    parser.add_argument("--evidence", help="a file of entity and evidence; adds free-form GRPO")
    parser.add_argument("--model", help="default: the plan's, SmolLM2-360M-Instruct")
    parser.add_argument("--data", nargs="+", help="ratings files with train, dev and test rows")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="default: all the plan's steps")
    parser.add_argument("--config", default="recipes/configs/reproduce.yaml", help="the plan")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec reproduce --output DIR`."""
    args = parse(arguments)
    try:
        plan = validate(args.config, yaml.safe_load(read_text(own_or_bundled(args.config))), Plan)
        steps = {name: shlex.split(plan.steps[name]) for name in args.only or plan.steps}
    except (yaml.YAMLError, KeyError) as error:
        raise InputError(f"{args.config} is not YAML, or lacks that step: {error}") from error
    plan.model = _absolute(args.model or plan.model)
    plan.data = [_absolute(own_or_bundled(file)) for file in args.data or plan.data]
    values = {"$model": plan.model, "$evidence": args.evidence and _absolute(args.evidence)}
    if not args.evidence and args.only and any("$evidence" in words for words in steps.values()):
        raise InputError("The free-form steps need --evidence.")
    commands = {
        name: [*(values.get(word, word) for word in words), "--data", *plan.data]
        for name, words in steps.items()
        if args.evidence or "$evidence" not in words
    }
    for kind, *flags in commands.values():  # A bad flag shows now, and not after the runs.
        (train if kind == "train" else evaluate).parse(flags)
    _claim(folder := args.output.expanduser().resolve(), plan)
    with chdir(folder):  # Its runs then have short names in the tables, and it can be moved.
        for name, (kind, *flags) in commands.items():
            print(f"Step {name}")
            if kind == "evaluate":
                evaluate.main([*flags, "--output", name, "--overwrite"])
            elif not Path(name, SETTINGS_FILE).exists():  # A finished run writes it last.
                train.main([*flags, "--output_dir", name, "--resume"])
    print(f"Each step has its folder in {folder}")


def _claim(folder: Path, plan: Plan) -> None:
    """Mark a folder as that of this plan and data, unless it holds anything else."""
    inputs = plan.model_dump_json(exclude={"data"}) + "".join(map(read_text, plan.data))
    mark = folder / f"plan-{sha256(inputs.encode()).hexdigest()[:16]}"
    if any(folder.glob("*")) and not mark.exists():
        raise InputError(
            f"{folder} holds other files, or the runs of another model, data or plan. "
            "Choose another --output."
        )
    folder.mkdir(parents=True, exist_ok=True)
    mark.touch()


def _absolute(name: str) -> str:
    """A path that holds from any folder. A Hub id or a bundled file's name stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name
