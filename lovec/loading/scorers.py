"""What `scorer=` stands for: a name, a model's folder or an object."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from lovec.backends.view import Model
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import BUNDLED, Checkpoint
from lovec.checkpoints.settings import PROBE, SETTINGS_FILE, Settings
from lovec.errors import InputError, ModelLoadError
from lovec.loading.engines import load
from lovec.scorers.base import Scorer
from lovec.scorers.baselines import BASELINES, make_baseline
from lovec.scorers.consistency import ConsistencyScorer, EvidenceOrConsistency
from lovec.scorers.evidence import EvidenceScorer
from lovec.scorers.running import CalibratedScorer
from lovec.scorers.tags import TagScorer

GetWriter: TypeAlias = Callable[[], Model]
"""Returns the model that writes the answers. The first call may load it."""

TAGS = "tags"
_OBJECT = "object:"

SCORERS: dict[str, Callable[..., Scorer]] = {
    TAGS: lambda writer, **_: TagScorer(writer()),
    "evidence": lambda writer, **where: EvidenceScorer(**where),
    "consistency": lambda writer, **where: ConsistencyScorer(writer(), **where),
    "auto": lambda writer, **where: EvidenceOrConsistency(writer(), **where),
    **{
        name: lambda writer, device, name=name, **_: make_baseline(name, writer(), device=device)
        for name in BASELINES
    },
}
"""How to make each scorer that has a name and no files. Add a line here to name another.

Each gets a `GetWriter`, and as keywords the `device` and the arguments for downloads.
"""


@dataclass(frozen=True)
class ScorerChoice:
    """A scorer that is found and checked, but not yet loaded.

    Attributes:
        name: What `Settings.scorer` keeps of it. None is the writer's own tags.
        build: Loads it.
        fingerprint: Values that change when its weights do.
        calibrator: The one that was saved with it, in a folder that holds no model.
        loads_model: Whether it has a language model of its own, to be closed with the writer.
    """

    name: str | None
    build: Callable[[GetWriter], Scorer]
    fingerprint: object = None
    calibrator: Calibrator | None = None
    loads_model: bool = False

    def apply(self, settings: Settings) -> Settings:
        """The writer's settings with this scorer. A calibrator fitted on another is dropped."""
        if self.name == settings.scorer and self.calibrator is None:
            return settings
        if self.name is None and not settings.trained and not settings.instruction:
            return Settings.untrained(settings.base_model)
        return settings.model_copy(update={"scorer": self.name, "calibrator": self.calibrator})


def choose_scorer(
    wanted: Any,
    saved: str | None = None,
    writer: Checkpoint | None = None,
    device: str | None = None,
    hub: Mapping[str, Any] | None = None,
) -> ScorerChoice:
    """Find the scorer that the caller wants, or else the one that the writer was saved with.

    Args:
        wanted: The `scorer=` argument.
        saved: The scorer that the writer's settings name.
        writer: The writer's files, if it runs in this process.
        device: Where a scorer's own model runs.
        hub: The arguments for downloading that model, such as `token`.
    """
    if wanted is None and saved and saved.startswith(_OBJECT):
        raise ModelLoadError(
            f"These settings were saved with a {saved.removeprefix(_OBJECT)} as the scorer, "
            "and code is never stored. Pass it again as scorer=."
        )
    wanted = (saved or TAGS) if wanted is None else wanted
    if not isinstance(wanted, str | Path):
        return _of_object(wanted)
    if isinstance(wanted, str) and (make := SCORERS.get(wanted)):
        return ScorerChoice(
            None if wanted == TAGS else wanted, partial(make, device=device, **(hub or {}))
        )
    if wanted == PROBE:
        return _of_probe(writer)
    try:
        reader = Checkpoint.find(wanted, hub=hub)
    except ModelLoadError as error:
        if (folder := Path(wanted).expanduser()).joinpath(SETTINGS_FILE).exists():
            alone = Settings.load(folder)  # As a server's model saves them.
            if alone.scorer not in (None, PROBE):
                named = choose_scorer(None, alone.scorer, None, device, hub)
                return replace(named, calibrator=alone.calibrator)
        names = ", ".join([*SCORERS, PROBE, *BUNDLED])
        raise ModelLoadError(f"The scorer is none of {names}. {error}") from error
    own = choose_scorer(None, reader.settings.scorer, reader, device, hub)
    if writer and reader.folder == writer.folder:
        return own

    def build(_: GetWriter) -> Scorer:
        backend, prompter = load(reader, None, {"device": device} if device else {})
        model = Model(backend, prompter, reader.settings.writes_tags)
        return CalibratedScorer(own.build(lambda: model), reader.settings.calibrator)

    name = str(reader.folder) if Path(wanted).expanduser().is_dir() else reader.name
    return ScorerChoice(name, build, [reader.fingerprint(), reader.settings], loads_model=True)


def _of_probe(writer: Checkpoint | None) -> ScorerChoice:
    if writer is None or writer.probe is None:
        raise InputError(
            "This model has no probe here. `lovec fit MODEL --output DIR` makes one; "
            "with a server, pass such a folder or 'lovec-3b' as scorer=."
        )
    from lovec.scorers.probe import Probe, ProbeScorer

    return ScorerChoice(PROBE, lambda get: ProbeScorer(get(), Probe.load(writer.folder)))


def _of_object(given: Any) -> ScorerChoice:
    """A scorer as it is, a judge as the checker of the evidence, or a function of a claim."""
    scorer: Scorer
    if isinstance(given, type) or not (
        isinstance(given, Scorer) or hasattr(given, "rate_batch") or callable(given)
    ):
        raise InputError(
            "scorer must be a name, a folder, or an object with a score(claim) method, "
            f"not {given!r}."
        )
    if isinstance(given, Scorer):
        scorer = given
    else:
        is_judge = hasattr(given, "rate_batch")
        scorer = EvidenceScorer(given) if is_judge else SimpleNamespace(score=given)
    name = getattr(given, "__qualname__", type(given).__qualname__)
    fingerprint = getattr(scorer, "fingerprint", None) or uuid.uuid4().hex
    return ScorerChoice(_OBJECT + name, lambda _: scorer, fingerprint)
