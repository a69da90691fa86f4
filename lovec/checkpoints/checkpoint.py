"""Finding a model's files: among the bundled ones, in a folder or on the Hub."""

from __future__ import annotations

import gc
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from lovec.checkpoints.settings import SETTINGS_FILE, Settings
from lovec.errors import InputError, LovecError, ModelLoadError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

BUNDLED_ADAPTER = Path(__file__).parent.parent / "pretrained"
"""The folder of `lovec-360m`, the adapter that ships with lovec."""

BUNDLED = {
    "lovec-3b": Path(__file__).parent / "lovec-3b",
    "lovec-360m": BUNDLED_ADAPTER,
    "lovec": BUNDLED_ADAPTER,  # Stored settings may have this name for it.
}
"""The models that go by a name of their own."""

PROBE_FILE = "probe.safetensors"
RETRIEVAL_FILE = "retrieval.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
MODEL_CONFIG = "config.json"
CARD = "README.md"

FITTED_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, PROBE_FILE, RETRIEVAL_FILE)
"""What training or fitting adds to a base model."""

NO_HUB_KERNELS: dict[str, Any] = {"use_kernels": False}
"""For a model that may run on a GPU, where transformers would fetch and run code from the Hub."""

_MARKS_OF_A_MODEL = (ADAPTER_CONFIG, MODEL_CONFIG, PROBE_FILE)
_Loaded = TypeVar("_Loaded")


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Report any failure of a loader, whichever library's it is, as a `ModelLoadError`."""
    try:
        yield
    except LovecError:
        raise
    except Exception as error:
        raise ModelLoadError(f"Can't load {what}: {str(error)[:600]}") from error


def on_best_device(load: Callable[[str | None], _Loaded], device: str | None) -> _Loaded:
    """Load a model on `device`. With none given, a GPU without room gives way to the CPU."""
    try:
        return load(device)
    except ModelLoadError as error:
        if device is not None or "out of memory" not in str(error):
            raise
    import torch

    gc.collect()  # Outside the handler, whose traceback holds the GPU's memory.
    torch.cuda.empty_cache()
    warnings.warn("The GPU is too full for a model: using the CPU.", stacklevel=2)
    return load("cpu")


def load_tokenizer(name: str, **hub: Any) -> PreTrainedTokenizerBase:
    """The tokenizer of a model folder or Hub id. `hub` is as in `Checkpoint`."""
    from transformers import AutoTokenizer

    with loading(f"the tokenizer of {name}"):
        return AutoTokenizer.from_pretrained(name, **hub)


def find_folder(source: str | Path, **hub: Any) -> Path:
    """`source` if it is a folder; else a bundled model's, or its small files from the Hub."""
    folder = Path(source).expanduser()
    if source in BUNDLED and not holds_model(folder):
        return BUNDLED[str(source)]
    if folder.is_dir():
        return folder.resolve()
    if isinstance(source, Path):
        raise ModelLoadError(f"The model folder {source} does not exist.")
    found, missing = [], None
    with loading(f"'{source}', which is not a folder, from the Hub"):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        for name in _MARKS_OF_A_MODEL:
            try:
                found.append(Path(hf_hub_download(source, name, **hub)).parent)
            except EntryNotFoundError as error:
                missing = error
        if not found:
            raise missing or FileNotFoundError(source)
        for name in (ADAPTER_WEIGHTS, RETRIEVAL_FILE, SETTINGS_FILE, CARD):
            with suppress(EntryNotFoundError):
                hf_hub_download(source, name, **hub)
    return found[0]


def holds_model(folder: Path) -> bool:
    """Whether a folder has an adapter, a probe or a full model."""
    is_fitted = (folder / ADAPTER_CONFIG).exists() or (folder / PROBE_FILE).exists()
    return is_fitted or holds_full_model(folder)


def holds_full_model(folder: Path) -> bool:
    """Whether a folder has a config.json that is a model's, and not an app's."""
    config = folder / MODEL_CONFIG
    return config.is_file() and b'"model_type"' in config.read_bytes()


@dataclass(frozen=True)
class Checkpoint:
    """What a model's name stands for.

    Attributes:
        name: The name, as shown to users.
        folder: Where its small files are: settings, card, and adapter or probe.
        weights: The folder or Hub id of the full model.
        adapter: The folder of the LoRA adapter on top of it, if any.
        settings: How to prompt it.
        hub: The arguments for each download of `weights`, such as `revision` and `token`.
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

    @property
    def revision(self) -> str | None:
        """The revision of `weights` on the Hub. None for a folder, or if none is pinned."""
        return self.hub.get("revision")

    @classmethod
    def find(
        cls,
        source: str | Path,
        base_model: str | Path | None = None,
        hub: Mapping[str, Any] | None = None,
    ) -> Self:
        """Look up an adapter, a probe or a full model. Only small files are downloaded.

        Args:
            source: A bundled model's name, a folder or a Hub id.
            base_model: A folder with a copy of the model under an adapter or probe.
            hub: Arguments of the downloads. A `revision` is that of `source` if it is on the Hub,
                and else that of its base model, in place of the one that the settings pin.
        """
        name, hub = str(source), dict(hub or {})
        folder = find_folder(source, **hub)
        is_on_hub = source not in BUNDLED and not Path(source).expanduser().is_dir()
        has_settings = (folder / SETTINGS_FILE).exists()
        settings = Settings.load(folder) if has_settings else Settings.untrained()
        adapter = folder if (folder / ADAPTER_CONFIG).exists() else None
        has_probe = (folder / PROBE_FILE).exists()
        if settings.has_probe and not has_probe:
            raise ModelLoadError(f"The model in {folder} is missing {PROBE_FILE}.")
        revision: str | None
        if adapter or (has_probe and settings.base_model):
            weights = _base_model(folder, settings, base_model)
            revision = (None if is_on_hub else hub.get("revision")) or settings.base_revision
        elif (folder / ADAPTER_WEIGHTS).exists() or not (folder / MODEL_CONFIG).exists():
            raise ModelLoadError(
                f"{folder} holds neither an adapter nor a model: {ADAPTER_CONFIG} or "
                f"{MODEL_CONFIG} is missing."
            )
        elif base_model is not None:
            raise InputError(f"base_model is for adapters, and {name} is a full model.")
        else:  # The Hub's cache names a folder after its commit.
            weights, revision = name if is_on_hub else str(folder), folder.name
        hub["revision"] = None if Path(weights).is_dir() else revision
        given = {key: value for key, value in hub.items() if value is not None}
        return cls(name, folder, weights, adapter, settings, given)

    def fingerprint(self) -> list[object]:
        """Values that change when the weights do: the files' places, sizes and times."""
        folders = {Path(self.weights), self.folder}
        kinds = ("*.safetensors", "*.bin")
        files = sorted(file for folder in folders for kind in kinds for file in folder.glob(kind))
        marks = ([str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files)
        return [self.weights, self.revision, *marks]


def _base_model(folder: Path, settings: Settings, wanted: str | Path | None) -> str:
    """The model under an adapter or probe. A folder that the user names is a local copy of it."""
    named = settings.base_model
    if (config := folder / ADAPTER_CONFIG).exists():
        if not (folder / ADAPTER_WEIGHTS).is_file():
            raise ModelLoadError(f"The adapter in {folder} is missing {ADAPTER_WEIGHTS}.")
        with loading(f"the adapter's {config}"):
            named = json.loads(config.read_bytes())["base_model_name_or_path"] or named
    if wanted is not None and Path(wanted).is_dir():
        return str(wanted)
    if (base := str(wanted or named)) != (trained_on := settings.base_model or named):
        raise ModelLoadError(
            f"The weights in {folder} are for another base model: they were trained on "
            f"{trained_on}, not {base}."
        )
    return base
