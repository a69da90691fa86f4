"""A model's files: finding them in a folder or on the Hub, and saving a copy."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lovec.checkpoints.settings import SETTINGS_FILE, Settings
from lovec.errors import InputError, LovecError, ModelLoadError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

BUNDLED_ADAPTER = Path(__file__).parent.parent / "pretrained"
"""The folder of the adapter that ships with lovec."""

BUNDLED = {
    "lovec-3b": Path(__file__).parent / "lovec-3b",
    "lovec-360m": BUNDLED_ADAPTER,
    "lovec": BUNDLED_ADAPTER,  # Stored settings may have this name for it.
}
"""The models that go by a name of their own."""

PROBE_FILE = "probe.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_SMALL_FILES = (ADAPTER_WEIGHTS, SETTINGS_FILE, "README.md")
_MARKS_OF_A_MODEL = (ADAPTER_CONFIG, "config.json", PROBE_FILE)
_SCORER_FOLDER = "scorer"


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Report any failure of a loader, whichever library's it is, as a `ModelLoadError`."""
    try:
        yield
    except LovecError:
        raise
    except Exception as error:
        raise ModelLoadError(f"Can't load {what}: {str(error)[:600]}") from error


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    """The tokenizer of a model folder or Hub id."""
    from transformers import AutoTokenizer

    with loading(f"the tokenizer of {name}"):
        return AutoTokenizer.from_pretrained(name)


def find_folder(source: str | Path) -> Path:
    """`source` if it is a folder; else a bundled model's, or its small files from the Hub."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    folder = Path(source).expanduser()
    if source in BUNDLED and not any((folder / name).exists() for name in _MARKS_OF_A_MODEL):
        return BUNDLED[str(source)]
    if folder.is_dir():
        return folder.resolve()
    found, missing = [], None
    with loading(f"'{source}', which is not a folder, from the Hub"):
        if isinstance(source, Path):
            raise ModelLoadError(f"The model folder {source} does not exist.")
        for name in _MARKS_OF_A_MODEL:
            try:
                found.append(Path(hf_hub_download(source, name)).parent)
            except EntryNotFoundError as error:
                missing = error
        if not found:
            raise missing or FileNotFoundError(source)
        for name in _SMALL_FILES:
            with suppress(EntryNotFoundError):
                hf_hub_download(source, name)
    return found[0]


@dataclass(frozen=True)
class Checkpoint:
    """What a model's name stands for.

    Attributes:
        name: The name, as shown to users.
        folder: Where its small files are: settings, card, and adapter or probe.
        weights: The folder or Hub id of the full model.
        adapter: The folder of the LoRA adapter on top of it, if any.
        settings: How to prompt it.
        hub: The arguments for each download of `weights`: `revision`, `token` and `cache_dir`.
    """

    name: str
    folder: Path
    weights: str
    adapter: Path | None
    settings: Settings
    hub: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def probe(self) -> Path | None:
        """The file of the probe that was fitted on the model, if any."""
        return file if (file := self.folder / PROBE_FILE).exists() else None

    @classmethod
    def find(cls, source: str | Path | None, base_model: str | Path | None = None) -> Self:
        """Look up an adapter, a probe or a full model. None is the bundled adapter."""
        name = "lovec-360m" if source is None else str(source)
        folder = BUNDLED_ADAPTER if source is None else find_folder(source)
        has_settings = (folder / SETTINGS_FILE).exists()
        settings = Settings.load(folder) if has_settings else Settings.untrained()
        if (folder / ADAPTER_CONFIG).exists():
            return cls(name, folder, _base_of(folder, settings, base_model), folder, settings)
        if settings.has_probe and not (folder / PROBE_FILE).exists():
            raise ModelLoadError(f"The model in {folder} is missing {PROBE_FILE}.")
        if (folder / PROBE_FILE).exists() and settings.base_model:
            return cls(name, folder, _base(folder, settings.base_model, base_model), None, settings)
        if (folder / ADAPTER_WEIGHTS).exists() or not (folder / "config.json").exists():
            raise ModelLoadError(
                f"{folder} holds neither an adapter nor a model: {ADAPTER_CONFIG} or config.json "
                "is missing."
            )
        if base_model is not None:
            raise InputError(f"base_model is for adapters, and {name} is a full model.")
        weights = str(folder) if Path(name).expanduser().is_dir() else name
        return cls(name, folder, weights, None, settings)

    def fingerprint(self) -> list[object]:
        """Values that change when the weights do: the files' places, sizes and times."""
        folders = {Path(self.weights), self.folder}
        kinds = ("*.safetensors", "*.bin")
        files = sorted(file for folder in folders for kind in kinds for file in folder.glob(kind))
        return [self.weights, *([str(f), f.stat().st_size, f.stat().st_mtime_ns] for f in files)]

    def save(self, folder: str | Path, *, overwrite: bool) -> None:
        """Copy the adapter or probe, or else the full model, with its settings and card."""
        target = Path(folder).expanduser().resolve()
        if target != self.folder.resolve():
            claim_folder(target, overwrite=overwrite)
            self._copy(target, overwrite=overwrite)
        save_settings(self.settings, target)

    def _copy(self, target: Path, *, overwrite: bool) -> None:
        small = [ADAPTER_CONFIG, ADAPTER_WEIGHTS] if self.adapter else []
        small += [PROBE_FILE] if self.probe else []
        if not small:
            from transformers import AutoModelForCausalLM

            AutoModelForCausalLM.from_pretrained(self.weights).save_pretrained(target)
            load_tokenizer(self.weights).save_pretrained(target)
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, PROBE_FILE):
            if name in small:
                shutil.copyfile(self.folder / name, target / name)
            else:
                (target / name).unlink(missing_ok=True)
        card = "README.md"
        if (self.folder / card).exists() and (overwrite or not (target / card).exists()):
            shutil.copyfile(self.folder / card, target / card)


def claim_folder(target: Path, *, overwrite: bool) -> None:
    """Make the folder that a model is to be saved in, unless that would replace one unasked."""
    if target.is_file():
        raise InputError(f"{target} is a file; a model is saved in a folder.")
    if not overwrite and any((target / name).exists() for name in _MARKS_OF_A_MODEL):
        raise InputError(f"{target} already holds a model. Pass overwrite=True to replace it.")
    target.mkdir(parents=True, exist_ok=True)


def save_settings(settings: Settings, target: Path) -> None:
    """Write the settings, with a copy of a scorer from another folder, so `target` can move."""
    if settings.scorer and Path(settings.scorer).is_absolute():
        Checkpoint.find(Path(settings.scorer)).save(target / _SCORER_FOLDER, overwrite=True)
        settings = settings.model_copy(update={"scorer": f"./{_SCORER_FOLDER}"})
    settings.save(target)


def _base_of(adapter: Path, settings: Settings, wanted: str | Path | None) -> str:
    """The model under an adapter."""
    if not (adapter / ADAPTER_WEIGHTS).is_file():
        raise ModelLoadError(f"The adapter in {adapter} is missing {ADAPTER_WEIGHTS}.")
    with loading(f"the adapter's {adapter / ADAPTER_CONFIG}"):
        named = json.loads((adapter / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
    return _base(adapter, settings.base_model or named, wanted, named)


def _base(folder: Path, trained_on: str, wanted: str | Path | None, named: str = "") -> str:
    """A folder that the user names stands in for a local copy of the base model."""
    if wanted is not None and Path(wanted).is_dir():
        return str(wanted)
    if (base := str(wanted or named or trained_on)) != trained_on:
        raise ModelLoadError(
            f"The weights in {folder} are for another base model: they were trained on "
            f"{trained_on}, not {base}."
        )
    return base
