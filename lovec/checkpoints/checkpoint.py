"""A model's files: finding them in a folder or on the Hub, and saving a copy."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lovec.checkpoints.settings import SETTINGS_FILE, Settings
from lovec.errors import InputError, LovecError, ModelLoadError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

BUNDLED_ADAPTER = Path(__file__).parent / "pretrained"
"""The folder of the adapter that ships with lovec."""

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_SMALL_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, SETTINGS_FILE, "README.md")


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
    """`source` if it is a folder; else a download of its adapter and settings from the Hub."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if (folder := Path(source).expanduser()).is_dir():
        return folder.resolve()
    found, missing = [], None
    with loading(f"'{source}', which is not a folder, from the Hub"):
        if isinstance(source, Path):
            raise ModelLoadError(f"The model folder {source} does not exist.")
        for name in (ADAPTER_CONFIG, "config.json"):
            try:
                found.append(Path(hf_hub_download(source, name)).parent)
            except EntryNotFoundError as error:
                missing = error
        if not found:
            raise missing or FileNotFoundError(source)
        for name in _SMALL_FILES[1:]:
            with suppress(EntryNotFoundError):
                hf_hub_download(source, name)
    return found[0]


@dataclass(frozen=True)
class Checkpoint:
    """What a model's name stands for.

    Attributes:
        name: The name, as shown to users.
        folder: Where its small files are: settings, card and adapter.
        weights: The folder or Hub id of the full model.
        adapter: The folder of the LoRA adapter on top of it, if any.
        settings: How to prompt it.
    """

    name: str
    folder: Path
    weights: str
    adapter: Path | None
    settings: Settings

    @classmethod
    def find(cls, source: str | Path | None, base_model: str | Path | None = None) -> Self:
        """Look up an adapter, a merged model or a plain one. None is the bundled adapter."""
        name = "lovec" if source is None else str(source)
        folder = BUNDLED_ADAPTER if source is None else find_folder(source)
        has_settings = (folder / SETTINGS_FILE).exists()
        settings = Settings.load(folder) if has_settings else Settings.untrained()
        if (folder / ADAPTER_CONFIG).exists():
            return cls(name, folder, _base_of(folder, settings, base_model), folder, settings)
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
        """Values that change when the weights do: an adapter's hash, a model's file times."""
        files = sorted(
            f for kind in ("*.safetensors", "*.bin") for f in Path(self.weights).glob(kind)
        )
        marks: list[object] = [self.weights, *(file.stat().st_mtime_ns for file in files)]
        if self.adapter is not None:
            marks.append(hashlib.sha256((self.adapter / ADAPTER_WEIGHTS).read_bytes()).hexdigest())
        return marks

    def save(self, folder: str | Path, *, overwrite: bool) -> None:
        """Copy the adapter, or the full model if there is none, with its settings and card."""
        from transformers import AutoModelForCausalLM

        target = Path(folder).expanduser().resolve()
        if target == self.folder.resolve():
            self.settings.save(target)
            return
        if target.is_file():
            raise InputError(f"{target} is a file; a model is saved in a folder.")
        holds_model = any((target / name).exists() for name in (ADAPTER_CONFIG, "config.json"))
        if holds_model and not overwrite:
            raise InputError(f"{target} already holds a model. Pass overwrite=True to replace it.")
        target.mkdir(parents=True, exist_ok=True)
        if self.adapter is None:
            AutoModelForCausalLM.from_pretrained(self.weights).save_pretrained(target)
            load_tokenizer(self.weights).save_pretrained(target)
            for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
                (target / name).unlink(missing_ok=True)
        else:
            for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
                shutil.copyfile(self.adapter / name, target / name)
        if (self.folder / "README.md").exists() and (
            overwrite or not (target / "README.md").exists()
        ):
            shutil.copyfile(self.folder / "README.md", target / "README.md")
        self.settings.save(target)


def _base_of(adapter: Path, settings: Settings, wanted: str | Path | None) -> str:
    """The model under an adapter. A folder that the user names stands in for a local copy."""
    if not (adapter / ADAPTER_WEIGHTS).is_file():
        raise ModelLoadError(f"The adapter in {adapter} is missing {ADAPTER_WEIGHTS}.")
    with loading(f"the adapter's {adapter / ADAPTER_CONFIG}"):
        named = json.loads((adapter / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
    if wanted is not None and Path(wanted).is_dir():
        return str(wanted)
    base, trained_on = str(wanted or named), settings.base_model or named
    if base != trained_on:
        raise ModelLoadError(
            f"The adapter in {adapter} is for another base model: it was trained on "
            f"{trained_on}, not {base}."
        )
    return base
