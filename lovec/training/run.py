"""Running a trainer in an output folder: checking the folder, resuming, and saving the adapter."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import TrainerCallback, TrainerState

from lovec.checkpoints.settings import Settings
from lovec.errors import InputError
from lovec.training.config import RunConfig
from lovec.training.curves import save_curve
from lovec.training.export import save_adapter
from lovec.training.starting_model import StartingModel


def run_training(config: Any, make_trainer: Callable[[Any, StartingModel], Any]) -> Path:
    """Train from the last whole checkpoint, if any, and save the adapter and its curve.

    Args:
        config: A `RunConfig` whose `title` names its method.

    Returns:
        The run's folder or, with `pause_at`, that of the checkpoint at which it stopped.
    """
    folder, record = Path(config.output_dir), check_folder(config)
    PartialState().wait_for_everyone()
    start = StartingModel(config)
    trainer, settings = make_trainer(config, start), start.prompter.settings
    if config.should_save:
        (folder / "run.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    trainer.add_callback(_Checkpoints(settings))
    if checkpoint := last_checkpoint(folder):
        # Beside a reference adapter, transformers 5.19 does not load the trained one.
        trainer.model.load_adapter(checkpoint, "default", is_trainable=True)
    steps = trainer.train(resume_from_checkpoint=checkpoint).global_step
    if config.pause_at:
        return folder / f"checkpoint-{steps}"
    if config.should_save:
        save_curve(trainer.state.log_history, config.title, folder)
        training = f"{steps} steps of {config.title}, on {len(trainer.train_dataset)} examples"
        save_adapter(trainer.model, settings, folder, training=training)
    return folder


def check_folder(config: Any) -> dict[str, Any]:
    """Return what `run.json` is to say of this run.

    Raises:
        InputError: The output folder holds files, and they are not this run's to resume.
    """
    folder = Path(config.output_dir)
    record = {"format_version": 1, "method": config.title}
    record |= {name: getattr(config, name) for name in config.IDENTITY}
    if all(path.name == "readings" for path in folder.glob("*")):  # That cache suits any run.
        return record
    if not config.resume:
        raise InputError(f"{folder} is not empty. Pass --resume, or another --output_dir.")
    try:
        found = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} holds no run to resume: {error}") from error
    found["model"] = found.get("model") or RunConfig.model  # Release 0.1 stored null for it.
    for name, value in record.items():
        if found.get(name) != value:
            raise InputError(
                f"{folder} holds another run: its {name} is {found.get(name)!r}, not "
                f"{value!r}. Choose another --output_dir."
            )
    return record


def last_checkpoint(folder: Path) -> str | None:
    """Return the newest checkpoint that was saved whole: the trainer's state is written last."""
    whole = {}
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            whole[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
    return whole[max(whole)] if whole else None


class _Checkpoints(TrainerCallback):
    """Stops at `pause_at`, and makes each checkpoint load as a trained model."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.pause_at and state.global_step >= args.pause_at * state.max_steps:
            control.should_save = control.should_training_stop = True

    def on_save(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.should_save:
            self.settings.save(Path(args.output_dir) / f"checkpoint-{state.global_step}")
