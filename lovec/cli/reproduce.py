"""Test the paper's claim: SFT, then DPO, ORPO and GRPO from it, a choice on dev, and one table.

Run the same command again to go on after a stop.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from contextlib import chdir
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from lovec.cache import Cache
from lovec.data.bundled import bundled_path, own_or_bundled
from lovec.data.catalog import load_questions, with_evidence
from lovec.errors import InputError, needs_extra
from lovec.types.rated import read_rated

if TYPE_CHECKING:
    from lovec.training.reproduction import Plan

_PLAN_FILE, _LOCK_FILE = "plan.json", "reproduce.lock"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The command's flags."""
    parser = argparse.ArgumentParser(prog="lovec reproduce", description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the folder of all the runs")
    parser.add_argument("--evidence", help="a file of entity and evidence; adds free-form GRPO")
    parser.add_argument("--model", help="default: the plan's, SmolLM2-360M-Instruct")
    parser.add_argument("--data", nargs="+", help="ratings files with train, dev and test rows")
    plan = bundled_path("recipes/configs/reproduce.yaml")
    parser.add_argument("--config", default=plan, help="the plan; default: %(default)s")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    """`lovec reproduce --output DIR`."""
    args = parse(arguments)
    with needs_extra("train"):
        from lovec.training.reproduction import Plan

    plan = Plan.read(args.config)
    plan.model = _absolute(args.model or plan.model)
    plan.data = [_absolute(file) for file in args.data or plan.data]
    evidence = args.evidence and _absolute(args.evidence)
    folder = args.output.expanduser().resolve()
    if not (folder / _PLAN_FILE).exists() and {p.name for p in folder.glob("*")} - {_LOCK_FILE}:
        raise InputError(f"{folder} holds other files. Choose another --output.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        turn = FileLock(folder / _LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is at work in {folder}.") from None
    with turn, chdir(folder):  # Its runs then have short names in the table, and it can be moved.
        _reproduce(plan, evidence)
    print(f"The choices are in {folder / 'choices.md'}, and the table in {folder / 'table'}")


def _reproduce(plan: Plan, evidence: str | None) -> None:
    with needs_extra("eval"):
        from lovec.cli import evaluate
    from lovec.training import reproduction as steps

    files = [own_or_bundled(file) for file in plan.data]
    _, dev, _ = (read_rated(files, split) for split in ("train", "dev", "test"))
    stages = {name: plan.runs(name) for name in (steps.SFT, "grpo", "orpo", "dpo")}
    stages[steps.PROBE_TAUGHT] = plan.runs(steps.PROBE_TAUGHT)
    if evidence:
        with_evidence(load_questions("rated", files, evidence))
        stages[steps.FREE_FORM] = plan.runs(steps.FREE_FORM, evidence=evidence)
    flags = ["--model", steps.SFT, "--data", *files, "--split", "test", *plan.evaluate]
    evaluate.parse(flags)  # A bad flag shows now, and not after the runs.
    _claim(plan, files)

    chosen, lines = [], ["| Run | Brier score on dev | Chosen |", "|---|---|---|"]
    for stage in filter(stages.get, stages):
        best, errors = steps.finish_best(
            stage, stages[stage], plan.tuning_share, dev[: plan.tuning_answers], Cache("cache")
        )
        chosen.append(best)
        lines += [f"| {n} | {e:.4f} | {'yes' if n == best else 'no'} |" for n, e in errors.items()]
        if stage == steps.FREE_FORM:
            lines.append(f"\n{steps.describe_rollouts(best)}")
    Path("choices.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print("\n".join(lines))

    compared = ["--compare", *chosen[1:]] if chosen[1:] else []
    evaluate.main([*flags, *compared, "--output", "table", "--overwrite"])


def _claim(plan: Plan, data: list[str]) -> None:
    """Store the plan. Once a run has begun, only its table's flags may change."""
    digests = [sha256(Path(name).read_bytes()).hexdigest() for name in data]
    stored = plan.model_dump(mode="json", exclude={"evaluate"}) | {"data_sha256": digests}
    file, text = Path(_PLAN_FILE), json.dumps(stored, indent=2, sort_keys=True) + "\n"
    if not Path("sft").exists():
        file.write_text(text, encoding="utf-8")
    elif file.read_text(encoding="utf-8") != text:
        raise InputError(
            f"{file.resolve()} has another model, data or plan. Choose another --output."
        )


def _absolute(name: str) -> str:
    """A path that holds from any folder. A Hub id or a bundled file's name stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name
