"""Connecting to an OpenAI-compatible server."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from lovec import runtime
from lovec.backends.base import Backend
from lovec.backends.server.errors import ServerError
from lovec.backends.server.schema import Card, Listing
from lovec.checkpoints.checkpoint import find_folder, load_tokenizer
from lovec.checkpoints.settings import Settings
from lovec.errors import BackendError, InputError, ModelLoadError, as_input_error
from lovec.loading.tags import require_tags, warn_if_uncalibrated, writes_tags
from lovec.text.prompts import Prompter

if TYPE_CHECKING:
    from lovec.backends.server.connection import Connection

Api = Literal["vllm", "llama.cpp", "chat"]

_API_BY_OWNER: dict[str | None, Api] = {"vllm": "vllm", "llamacpp": "llama.cpp"}


def read_settings(settings: Settings | str | Path | None) -> Settings | None:
    """Return the settings that are given as an object, or in a file, a folder or a Hub repo."""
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
    otherwise: Settings | None = None,
) -> tuple[Backend, Prompter]:
    """Connect to a server, and return its model's backend and prompter.

    A model that writes tags is steered through `/completions` where the server allows it. Any
    other gets ordinary chat requests.

    Args:
        settings: The served model's settings. Without them, it is tried whether it writes tags.
        tokenizer: The base model's folder or Hub id, if the settings and the server don't name it.
        api: The kind of server. By default, its list of models tells.
        options: The keyword arguments of `Connection`. None stands for the default.
        otherwise: The settings for a model that turns out not to be a LoVeC model. By default,
            those that ask it for tags.
    """
    from lovec.backends.server import ollama
    from lovec.backends.server.chat import ChatBackend
    from lovec.backends.server.connection import Connection

    if api not in (None, "chat", *_API_BY_OWNER.values()):
        raise InputError(f"api must be 'vllm', 'llama.cpp' or 'chat', not {api!r}.")
    if api is None and settings is not None and not settings.writes_tags:
        api = "chat"
    given = {name: value for name, value in options.items() if value is not None}
    with as_input_error("Bad server option."):
        connection = Connection(base_url=base_url, model=model, **given)
    fallback = settings or otherwise or Settings.untrained()
    try:
        cards = _list_models(connection, may_be_down=api == "chat")
        served = next((_API_BY_OWNER.get(card.owned_by) for card in cards.values()), None)
        if served == "vllm" and model not in cards and api != "chat":
            raise ModelLoadError(
                f"The server at {connection.address} does not know the model '{model}'. "
                f"It has: {', '.join(cards)}."
            )
        base = cards.get(cards.get(model, Card()).parent or model, Card())
        named = tokenizer or (settings.base_model if settings else None)
        # Unless the caller counts on steering, a server that can't be steered is a chat API.
        is_required = api or named or (settings and settings.trained)
        if (api := api or served) and api != "chat":
            with nullcontext() if is_required else suppress(ServerError, ModelLoadError):
                if steered := _steered(connection, named, base, api, settings, fallback):
                    return steered
        runtime.run(ollama.learn_window(connection, cards))
    except BaseException:
        runtime.run(connection.close())
        raise
    prompter = Prompter(fallback, None)
    warn_if_uncalibrated(
        prompter, f"{model} is behind a chat API (for a lovec model, pass settings= and api=)"
    )
    return ChatBackend(connection, connection.ollama_window or base.window), prompter


def _list_models(connection: Connection, *, may_be_down: bool) -> dict[str, Card]:
    """Return the server's model cards by name, or none if it won't list them."""
    try:
        listing = Listing.model_validate(runtime.run(connection.request("/models")))
        return {card.id: card for card in listing.data}
    except ValidationError:
        return {}
    except BackendError as error:
        if may_be_down or (isinstance(error, ServerError) and error.status != 401):
            return {}
        raise


def _steered(
    connection: Connection,
    tokenizer_name: str | Path | None,
    card: Card,
    api: Literal["vllm", "llama.cpp"],
    settings: Settings | None,
    fallback: Settings,
) -> tuple[Backend, Prompter] | None:
    """Return a backend on `/completions`, or None for a model of which no tags are wanted."""
    from lovec.backends.server.completions import CompletionsBackend

    if not (name := tokenizer_name or card.root):
        raise ModelLoadError("The server does not name its model: pass settings= or tokenizer=.")
    tokenizer = load_tokenizer(str(name))
    backend = CompletionsBackend(connection, tokenizer, api, card.window)
    prompter = Prompter(settings or Settings(), tokenizer)
    if settings is None and not runtime.run(writes_tags(backend, prompter)):
        if not fallback.writes_tags:
            return None
        prompter = Prompter(fallback, tokenizer)
    if not prompter.settings.trained:
        warn_if_uncalibrated(
            prompter, f"{connection.model} is untrained, or the server did not apply its adapter"
        )
    elif settings is not None:
        require_tags(backend, prompter, connection.model)
    return backend, prompter
