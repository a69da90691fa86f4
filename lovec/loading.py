"""Starting a backend, and making sure that the model in it is the one that scores."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from lovec import runtime
from lovec.backends.base import Backend, Transcript
from lovec.checkpoints.checkpoint import Checkpoint, find_folder, load_tokenizer
from lovec.checkpoints.settings import SETTINGS_FILE, Settings
from lovec.errors import InputError, ModelLoadError, UncalibratedWarning, describe
from lovec.text.prompts import Prompter
from lovec.text.tags import OPEN
from lovec.text.thoughts import close_thought
from lovec.types.decoding import Decoding

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from lovec.backends.connection import Connection
    from lovec.backends.schema import Card

Api = Literal["vllm", "llama.cpp", "chat"]
Engine = Literal["transformers", "4bit", "vllm"]

_API_BY_OWNER: dict[str, Api] = {"vllm": "vllm", "llamacpp": "llama.cpp"}


def load(
    checkpoint: Checkpoint, engine: str | None, options: dict[str, Any]
) -> tuple[Backend, Prompter]:
    """Load a model into this process."""
    make: Callable[..., Backend]
    read_tokenizer: Callable[[str], PreTrainedTokenizerBase] = load_tokenizer
    engine = engine or _default_engine(checkpoint, options)
    if checkpoint.settings.has_probe:
        from lovec.scorers.probe import Probe

        if engine == "vllm":
            raise InputError(
                "vLLM gives no hidden states for the probe. Serve the model with it, and pass "
                f"scorer='{checkpoint.name}' to from_server."
            )
        options = {**options, "layers": Probe.load(checkpoint.folder).layers}
    if engine == "4bit":
        from lovec.backends.four_bit import FourBitBackend, tokenizer_of

        make, read_tokenizer = FourBitBackend.load, tokenizer_of
        options = {name: v for name, v in options.items() if (name, v) != ("device", "cpu")}
        if unknown := ", ".join(sorted(options.keys() - {"layers", "threads"})):
            raise InputError(f"The 4-bit engine runs on the CPU, and takes no {unknown}.")
    elif engine == "transformers":
        from lovec.backends.transformers import TransformersBackend

        make = TransformersBackend.load
    elif engine == "vllm":
        from lovec.backends.vllm import VLLMBackend

        make = VLLMBackend
    else:
        raise InputError(f"backend must be 'transformers', '4bit' or 'vllm', not {engine!r}.")
    tokenizer = read_tokenizer(checkpoint.weights)
    prompter = Prompter(checkpoint.settings, tokenizer)
    backend = make(checkpoint, tokenizer, **options)
    if not checkpoint.settings.trained:
        _warn(prompter, f"{checkpoint.name} has no {SETTINGS_FILE} from training")
    elif engine == "vllm":  # The transformers backend checks an adapter weight by weight.
        with ExitStack() as on_failure:
            on_failure.callback(lambda: runtime.run(backend.close()))
            _require_tags(backend, prompter, checkpoint.name)
            on_failure.pop_all()
    return backend, prompter


def _default_engine(checkpoint: Checkpoint, options: dict[str, Any]) -> Engine:
    """4 bits for a model with a probe, unless there is a GPU or an option for transformers."""
    if not checkpoint.probe or options.keys() - {"threads", "device"}:
        return "transformers"
    from lovec.backends.four_bit import supports

    on_cpu = options["device"] == "cpu" if options.get("device") else not _has_gpu()
    return "4bit" if on_cpu and supports(checkpoint.weights) else "transformers"


def _has_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only where a GPU's driver is installed."""
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return False
    import torch

    return torch.cuda.is_available()


def read_settings(settings: Settings | str | Path | None) -> Settings | None:
    """A server's `settings` argument: the object, or the file, folder or Hub id that has it."""
    if settings is None or isinstance(settings, Settings):
        return settings
    return Settings.load(settings if Path(settings).is_file() else find_folder(settings))


def connect(
    base_url: str,
    model: str,
    settings: Settings | None,
    tokenizer: str | Path | None,
    api: Api | None,
    options: dict[str, Any],
) -> tuple[Backend, Prompter]:
    """Connect to a server, in the best way that it offers."""
    from lovec.backends.chat import ChatBackend
    from lovec.backends.connection import Connection, ServerOptions

    if api not in (None, "chat", *_API_BY_OWNER.values()):
        raise InputError(f"api must be 'vllm', 'llama.cpp' or 'chat', not {api!r}.")
    if api is None and settings is not None and not settings.writes_tags:
        api = "chat"  # As without lovec: the server applies its own template.
    try:
        connection = Connection(base_url, model, ServerOptions(**options))
    except ValidationError as error:
        raise InputError(f"Bad server option. {describe(error)}") from None

    with ExitStack() as on_failure:
        on_failure.callback(lambda: runtime.run(connection.close()))
        connected = None if api == "chat" else _steered(connection, settings, tokenizer, api)
        on_failure.pop_all()
    if connected is not None:
        return connected
    prompter = Prompter(settings or Settings.untrained(), None)
    _warn(prompter, f"{model} is behind a chat API (for a lovec model, pass settings= and api=)")
    return ChatBackend(connection), prompter


def _steered(
    connection: Connection, settings: Settings | None, tokenizer: str | Path | None, api: Api | None
) -> tuple[Backend, Prompter] | None:
    """A backend on `/completions`, or None if the server or its tokenizer is unknown."""
    from lovec.backends.schema import Card

    cards = {card.id: card for card in runtime.run(connection.models())}
    served = next((_API_BY_OWNER.get(card.owned_by or "") for card in cards.values()), None)
    if served == "vllm" and connection.model not in cards:
        raise ModelLoadError(
            f"The server at {connection.address} does not know the model '{connection.model}'. "
            f"It has: {', '.join(map(str, cards))}."
        )
    card = cards.get(connection.model, Card())
    base = cards.get(card.parent or connection.model, Card())
    chosen = api or served
    if chosen is None or chosen == "chat":
        return None
    named = tokenizer or (settings.base_model if settings else None)
    loaded = _tokenizer(named, base, required=bool(api))
    if loaded is None:
        return None

    from lovec.backends.completions import CompletionsBackend

    window = base.max_model_len or (base.meta.n_ctx if base.meta else None)
    backend = CompletionsBackend(connection, loaded, chosen, window)
    prompter = Prompter(settings or Settings(), loaded)
    if settings is None and not runtime.run(_writes_tags(backend, prompter)):
        prompter = Prompter(Settings.untrained(), loaded)
    if not prompter.settings.trained:
        _warn(prompter, f"{connection.model} is untrained, or the server did not apply its adapter")
    elif settings is not None:
        _require_tags(backend, prompter, connection.model)
    return backend, prompter


def _tokenizer(
    named: str | Path | None, card: Card, *, required: bool
) -> PreTrainedTokenizerBase | None:
    """The tokenizer that the user named, or else that of the server's model, if it is at hand."""
    if named:
        return load_tokenizer(str(named))
    try:
        if not card.root:
            raise ModelLoadError(
                "The server does not name its model: pass settings= or tokenizer=."
            )
        return load_tokenizer(card.root)
    except ModelLoadError:
        if required:
            raise
        return None


async def _writes_tags(backend: Backend, prompter: Prompter) -> bool:
    """Whether the model follows a finished sentence with a tag, as every trained one does."""
    question = "What is the capital of France?"
    prompt = close_thought(prompter.render(question))
    transcript = Transcript(prompter.messages(question), prompt, "The capital of France is Paris.")
    chunks = backend.session().continue_text(transcript, Decoding(max_new_tokens=6))
    return OPEN in "".join([chunk.text async for chunk in chunks])


def _require_tags(backend: Backend, prompter: Prompter, name: str) -> None:
    if not runtime.run(_writes_tags(backend, prompter)):
        raise ModelLoadError(
            f"The adapter of '{name}' was not applied: its settings are those of a trained model, "
            "but it writes no confidence tags. Check that the engine has LoRA enabled, and that "
            "the name is the adapter's and not its base model's."
        )


def _warn(prompter: Prompter, reason: str) -> None:
    """Warn of a model that is only asked for tags, unless it was calibrated as such."""
    settings = prompter.settings
    if settings.scorer is None and (settings.trained or settings.calibrator is None):
        warnings.warn(f"Scores are uncalibrated: {reason}.", UncalibratedWarning, stacklevel=4)
