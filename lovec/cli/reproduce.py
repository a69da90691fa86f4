"""Test the paper's claims: SFT, then GRPO, DPO and ORPO from it, and tables that compare them.

Run the same command again to go on after a stop.
"""

import argparse
import json
import shlex
from collections.abc import Sequence
from contextlib import chdir
from hashlib import sha256
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel

from lovec.checkpoints.settings import SETTINGS_FILE
from lovec.cli import evaluate, train
from lovec.data.bundled import own_or_bundled
from lovec.errors import InputError
from lovec.files import sole_writer
from lovec.types.records import read_text, validate

_RECORDS = Path("steps")


class Plan(BaseModel, extra="forbid"):
    """A file like `recipes/configs/reproduce.yaml`.

    Attributes:
        steps: For each output folder, a `train` or `evaluate` command. In it, `$model` and
            `$evidence` stand for the flags of those names.
    """

    format_version: Literal[2]
    model: str
    data: list[str]
    steps: dict[str, str]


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
    steps, folder = _commands(args), args.output.expanduser().resolve()
    if any(folder.glob("*")) and not (folder / _RECORDS).is_dir():
        raise InputError(f"{folder} holds other files. Choose another --output.")
    (folder / _RECORDS).mkdir(parents=True, exist_ok=True)
    # Inside the folder, its runs have short names in the tables, and it can be moved.
    with sole_writer(folder / _RECORDS / "lock", folder), chdir(folder):
        for kind, *flags in steps.values():  # A bad flag shows now, and not after the runs.
            (train if kind == "train" else evaluate).parse(flags)
        for name, (kind, *flags) in steps.items():
            print(f"Step {name}")
            if kind == "train":
                _train(name, flags)
            else:
                evaluate.main([*flags, "--output", name, "--overwrite"])
    print(f"Each step has its folder in {folder}")


def _commands(args: argparse.Namespace) -> dict[str, list[str]]:
    """The words of each chosen step. Without evidence, those that need it are left out."""
    try:
        plan = validate(args.config, yaml.safe_load(read_text(own_or_bundled(args.config))), Plan)
        steps = {name: shlex.split(plan.steps[name]) for name in args.only or plan.steps}
    except (yaml.YAMLError, KeyError) as error:
        raise InputError(f"{args.config} is not YAML, or lacks that step: {error}") from error
    if bad := [name for name, words in steps.items() if words[:1] not in (["train"], ["evaluate"])]:
        raise InputError(f"The step {bad[0]} must start with train or evaluate.")
    if not args.evidence and args.only and any("$evidence" in words for words in steps.values()):
        raise InputError("The free-form steps need --evidence.")
    values = {"$model": args.model or plan.model, "$evidence": args.evidence}
    values = {name: _absolute(value) for name, value in values.items() if value}
    data = ["--data", *map(_absolute, args.data or plan.data)]
    return {
        name: [values.get(word, word) for word in words] + data
        for name, words in steps.items()
        if args.evidence or "$evidence" not in words
    }


def _train(name: str, flags: list[str]) -> None:
    """Make a run, or go on with it. One that was begun with other flags or files is refused."""
    default_config = f"recipes/configs/{flags[0]}_cpu.yaml"
    files = [Path(own_or_bundled(flag)) for flag in (*flags, default_config)]
    known_by = [
        *flags,
        *(sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()),
    ]
    record = _RECORDS / f"{name}.json"
    if not Path(name).exists():
        record.write_text(json.dumps(known_by) + "\n", encoding="utf-8")
    elif not record.exists() or json.loads(record.read_bytes()) != known_by:
        raise InputError(f"{Path(name).resolve()} has another model, data or plan. Move it away.")
    if not Path(name, SETTINGS_FILE).exists():  # A finished run writes it last.
        train.main([*flags, "--output_dir", name, "--resume"])


def _absolute(name: str) -> str:
    """A path that holds from any folder. A Hub id or a bundled file's name stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name
