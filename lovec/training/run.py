"""A training run's folder: claiming it, resuming from it, and leaving an adapter in it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import TrainerCallback, TrainerState

from lovec.checkpoints.settings import Settings
from lovec.errors import InputError
from lovec.training.config import DEFAULT_START, RunConfig
from lovec.training.curves import save_curve
from lovec.training.export import save_adapter

RUN_FILE = "run.json"


class Run:
    """The output folder of one run. It is checked at once, and first written by `claim`.

    Args:
        method: The name of the training method. Only a run of the same one resumes, with the
            same values in `config.IDENTITY`.
    """

    def __init__(self, config: RunConfig, method: str) -> None:
        self.config = config
        self.method = method
        self.folder = Path(str(config.output_dir))
        self._identity = {"method": method} | {
            name: getattr(config, name) for name in config.IDENTITY
        }
        if self.folder.exists() and any(self.folder.iterdir()):
            self._check_resumable()
        PartialState().wait_for_everyone()

    def claim(self) -> None:
        """Mark the folder as this run's."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.config.should_save and not (self.folder / RUN_FILE).exists():
            text = json.dumps({"format_version": 1, **self._identity}, indent=2)
            (self.folder / RUN_FILE).write_text(text + "\n", encoding="utf-8")

    def train(self, trainer: Any, settings: Settings, *, trained_on: str) -> Path:
        """Train from the last whole checkpoint, if any, and save the adapter and its curve.

        Returns:
            The run's folder or, with `pause_at`, that of the checkpoint at which it stopped.
        """
        self.claim()
        trainer.add_callback(_SaveSettings(settings))
        if self.config.pause_at:
            trainer.add_callback(_Pause(self.config.pause_at))
        if checkpoint := last_checkpoint(self.folder):
            # Beside a reference adapter, transformers 5.19 does not load the trained one.
            trainer.model.load_adapter(checkpoint, "default", is_trainable=True)
        trainer.train(resume_from_checkpoint=checkpoint)
        if self.config.pause_at:
            return self.folder / f"checkpoint-{trainer.state.global_step}"
        if self.config.should_save:
            summary = f"{trainer.state.global_step} steps of {self.method}, drawn from {trained_on}"
            save_curve(trainer.state.log_history, self.method, self.folder)
            save_adapter(trainer.model, settings, self.folder, training=summary)
        return self.folder

    def _check_resumable(self) -> None:
        if not self.config.resume:
            raise InputError(f"{self.folder} is not empty. Pass --resume, or another --output_dir.")
        try:
            found = json.loads((self.folder / RUN_FILE).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self.folder} holds no run to resume: {error}") from error
        found["model"] = found.get("model") or DEFAULT_START  # Release 0.1 stored null for it.
        for name, value in self._identity.items():
            if found.get(name) != value:
                raise InputError(
                    f"{self.folder} holds another run: its {name} is {found.get(name)!r}, not "
                    f"{value!r}. Choose another --output_dir."
                )


def last_checkpoint(folder: Path) -> str | None:
    """The newest checkpoint that was saved to its end: the trainer's state is written last."""
    whole = {}
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            whole[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
    return whole[max(whole)] if whole else None


class _Pause(TrainerCallback):
    """Stops at a share of the steps. The learning rate's schedule is that of the whole run."""

    def __init__(self, share: float) -> None:
        self.share = share

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if state.global_step >= self.share * state.max_steps:
            control.should_save = control.should_training_stop = True


class _SaveSettings(TrainerCallback):
    """Makes each checkpoint load as a trained model."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def on_save(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.should_save:
            self.settings.save(Path(args.output_dir) / f"checkpoint-{state.global_step}")
