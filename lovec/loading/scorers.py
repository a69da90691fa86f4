"""What `scorer=` stands for: a name, a folder or an object."""

import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from lovec.backends.view import Model
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.checkpoints.settings import PROBE, SETTINGS_FILE, Settings
from lovec.errors import InputError, ModelLoadError
from lovec.loading.engines import load
from lovec.scorers.base import Scorer
from lovec.scorers.baselines import BASELINES, make_baseline
from lovec.scorers.evidence import EvidenceScorer
from lovec.scorers.running import Borrowed
from lovec.scorers.tags import TagScorer

NAMES = ("tags", PROBE, "evidence", *BASELINES)

_OBJECT = "object:"


@dataclass(frozen=True)
class Choice:
    """A scorer that is found and checked, but not yet loaded.

    Attributes:
        name: What `Settings.scorer` keeps of it.
        checkpoint: The files of the model that it belongs to, if it has any.
        is_borrowed: Whether that model is not the writer.
        given: The user's own object.
        calibrator: The one that was saved with it, in a folder that holds no model.
    """

    name: str | None
    checkpoint: Checkpoint | None = None
    is_borrowed: bool = False
    given: Scorer | None = None
    calibrator: Calibrator | None = None

    @classmethod
    def find(cls, wanted: Any, saved: str | None = None, writer: Checkpoint | None = None) -> Self:
        """The scorer that the caller wants, or else the one that the writer's settings name."""
        if wanted is None and saved and saved.startswith(_OBJECT):
            raise ModelLoadError(
                f"These settings were saved with a {saved.removeprefix(_OBJECT)} as the scorer, "
                "and code is never stored. Pass it again as scorer=."
            )
        wanted = (saved or "tags") if wanted is None else wanted
        if not isinstance(wanted, str | Path):
            name = getattr(wanted, "__qualname__", type(wanted).__qualname__)
            return cls(_OBJECT + name, given=_as_scorer(wanted))
        if wanted == PROBE and not (writer and writer.probe):
            raise InputError(
                "This model has no probe here. `lovec fit MODEL --output DIR` makes one; "
                "with a server, pass such a folder or 'lovec-3b' as scorer=."
            )
        if wanted in NAMES:
            return cls(
                None if wanted == "tags" else str(wanted), writer if wanted == PROBE else None
            )
        try:
            reader = Checkpoint.find(wanted)
        except ModelLoadError as error:
            if (folder := Path(wanted).expanduser()).joinpath(SETTINGS_FILE).exists():
                alone = Settings.load(folder)
                if alone.scorer not in (None, PROBE):
                    return replace(cls.find(None, alone.scorer), calibrator=alone.calibrator)
            names = ", ".join([*NAMES, "lovec", "lovec-3b"])
            raise ModelLoadError(f"The scorer is none of {names}. {error}") from error
        if writer and reader.folder == writer.folder:
            return cls.find(None, reader.settings.scorer, writer)
        return cls(str(reader.folder) if Path(wanted).is_dir() else reader.name, reader, True)

    def apply(self, settings: Settings) -> Settings:
        """The writer's settings with this scorer. A calibrator fitted on another is dropped."""
        if self.name == settings.scorer and self.calibrator is None:
            return settings
        if self.name is None and not settings.trained and not settings.instruction:
            return Settings.untrained(settings.base_model)
        return settings.model_copy(update={"scorer": self.name, "calibrator": self.calibrator})

    def fingerprint(self) -> list[object]:
        """Values that change when the scores do."""
        if self.given is not None:
            return [getattr(self.given, "fingerprint", None) or uuid.uuid4().hex]
        if self.checkpoint and self.is_borrowed:
            return [*self.checkpoint.fingerprint(), self.checkpoint.settings.model_dump()]
        return [EvidenceScorer().fingerprint] if self.name == "evidence" else []

    def build(self, writer: Model) -> Scorer:
        """Load the scorer."""
        if self.given is not None:
            return self.given
        if self.checkpoint and self.is_borrowed:
            settings = self.checkpoint.settings
            own = Choice.find(None, settings.scorer, self.checkpoint)
            backend, prompter = load(self.checkpoint, None, {})
            scorer = own.build(Model(backend, prompter, settings.writes_tags))
            return Borrowed(scorer, settings.calibrator)
        if self.checkpoint:
            from lovec.scorers.probe import Probe, ProbeScorer

            return ProbeScorer(writer, Probe.load(self.checkpoint.folder))
        if self.name == "evidence":
            return EvidenceScorer()
        if self.name in BASELINES:
            return make_baseline(self.name, writer)
        return TagScorer(writer)


def _as_scorer(given: Any) -> Scorer:
    """A scorer as it is, a judge as the checker of the evidence, or a function of a claim."""
    if not isinstance(given, type):
        if isinstance(given, Scorer):
            return given
        if hasattr(given, "rate_batch"):
            return EvidenceScorer(given)
        if callable(given):
            return SimpleNamespace(score=given)
    raise InputError(
        f"scorer must be a name, a folder, or an object with a score(claim) method, not {given!r}."
    )
