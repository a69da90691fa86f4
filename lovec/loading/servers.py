"""Connecting to an OpenAI-compatible server."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from lovec import runtime
from lovec.backends.base import Backend
from lovec.checkpoints.checkpoint import find_folder, load_tokenizer
from lovec.checkpoints.settings import Settings
from lovec.errors import InputError, ModelLoadError, describe
from lovec.loading.tags import require_tags, warn_if_uncalibrated, writes_tags
from lovec.text.prompts import Prompter

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from lovec.backends.server.connection import Connection
    from lovec.backends.server.schema import Card

Api = Literal["vllm", "llama.cpp", "chat"]

_API_BY_OWNER: dict[str, Api] = {"vllm": "vllm", "llamacpp": "llama.cpp"}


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
    from lovec.backends.server.chat import ChatBackend
    from lovec.backends.server.connection import Connection, ServerOptions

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
    warn_if_uncalibrated(
        prompter, f"{model} is behind a chat API (for a lovec model, pass settings= and api=)"
    )
    return ChatBackend(connection), prompter


def _steered(
    connection: Connection, settings: Settings | None, tokenizer: str | Path | None, api: Api | None
) -> tuple[Backend, Prompter] | None:
    """A backend on `/completions`, or None if the server or its tokenizer is unknown."""
    from lovec.backends.server.schema import Card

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

    from lovec.backends.server.completions import CompletionsBackend

    window = base.max_model_len or (base.meta.n_ctx if base.meta else None)
    backend = CompletionsBackend(connection, loaded, chosen, window)
    prompter = Prompter(settings or Settings(), loaded)
    if settings is None and not runtime.run(writes_tags(backend, prompter)):
        prompter = Prompter(Settings.untrained(), loaded)
    if not prompter.settings.trained:
        warn_if_uncalibrated(
            prompter, f"{connection.model} is untrained, or the server did not apply its adapter"
        )
    elif settings is not None:
        require_tags(backend, prompter, connection.model)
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
