"""Reading much text with a model. States are cached, so a stopped run reads nothing twice."""

import asyncio
import io
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from lovec import runtime
from lovec.backends.base import Backend
from lovec.backends.local.four_bit import FourBitBackend
from lovec.backends.view import Model
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint, loading
from lovec.checkpoints.settings import PROBE, Settings
from lovec.errors import ContextWindowError
from lovec.fitting.examples import Example
from lovec.loading.engines import Engine, load
from lovec.scorers.reading import Reading, normalised, read
from lovec.text.candidates import Tokens
from lovec.types.rated import RatedAnswer

Item = TypeVar("Item")
Result = TypeVar("Result")

_DEPTHS = (17 / 36, 19 / 36, 21 / 36)
_AT_ONCE = 32


def middle_layers(checkpoint: Checkpoint) -> tuple[int, ...]:
    """Return the layers that heads read: those at 47%, 53% and 58% of the model's depth."""
    from transformers import AutoConfig

    with loading(f"the config of {checkpoint.weights}"):
        config = AutoConfig.from_pretrained(checkpoint.weights, **checkpoint.hub)
    depth = config.get_text_config().num_hidden_layers
    return tuple(sorted({max(1, round(share * depth)) for share in _DEPTHS}))


@contextmanager
def open_reader(
    checkpoint: Checkpoint,
    cache: Cache,
    *,
    layers: Sequence[int] | None = None,
    backend: Engine | None = None,
    dtype: str | None = None,
    device: str | None = None,
) -> Iterator[Model]:
    """Load a model to read with, prompted as it will be once it has a probe, and close it after.

    Args:
        cache: Where its states are kept.
        layers: The layers to read. By default, `middle_layers`.
        backend: By default, the engine that will run the model once it has a probe.
    """
    layers = layers or middle_layers(checkpoint)
    options = {"layers": layers, "dtype": dtype, "device": device}
    settings = Settings(
        base_model=checkpoint.weights,
        base_revision=checkpoint.revision,
        trained=False,
        scorer="unfitted",
        four_bit=checkpoint.settings.four_bit,
    )
    # A probe that lies beside the model has no part in its states.
    weights = replace(checkpoint, folder=Path(checkpoint.weights)).fingerprint()
    engine, prompter = load(replace(checkpoint, settings=settings), backend, options)
    try:
        is_rounded = getattr(engine, "is_rounded", False)
        kind = FourBitBackend if is_rounded else type(engine)  # The same weights share states.
        cached = _CachedBackend(engine, cache, [weights, kind.__name__, dtype, layers])
        yield Model(cached, prompter.changed(scorer=PROBE, four_bit=is_rounded))
    finally:
        runtime.run(engine.close())


def read_each(
    reader: Callable[[Item], Awaitable[Result]], items: Sequence[Item], *, progress: bool = True
) -> list[Result]:
    """Return `await reader(item)` for each item.

    Several run at once, in order, so that neighbours share the start of their prompts.
    """
    places = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(item: Item) -> Result:
        async with places:
            result = await reader(item)
        bar.update()
        return result

    with tqdm(total=len(items), desc="Reading", disable=not progress, mininterval=1) as bar:
        return runtime.run_all(map(in_turn, items))


def read_answers(
    model: Model, answers: Sequence[RatedAnswer], *, cue: str = "", progress: bool = True
) -> list[list[Reading]]:
    """Return a reading of each sentence of each answer, in float16 since all are held at once."""

    async def read_answer(answer: RatedAnswer) -> list[Reading]:
        readings = []
        for claim in Example(**answer.model_dump()).claims():
            try:
                claim.view(model).require_room(claim.prefix + claim.text)
            except ContextWindowError as error:
                raise ContextWindowError(
                    f"The answer to {answer.question[:80]!r}: {error}"
                ) from None
            full = await read(claim, model, cue)
            sentence, after = (part.astype(np.float16) for part in (full.sentence, full.cue))
            readings.append(Reading(sentence, after, full.offsets))
        return readings

    return read_each(read_answer, answers, progress=progress)


class _CachedBackend(Backend):
    """A backend whose sessions look their states up before they compute them."""

    continues_answers = True

    def __init__(self, backend: Backend, cache: Cache, scope: object) -> None:
        self.backend, self.cache, self.scope = backend, cache, scope
        self.context_window = backend.context_window

    def session(self) -> Any:
        session: Any = self.backend.session()

        async def states(tokens: Tokens, start: int) -> np.ndarray:
            key = ["states", self.scope, tokens, start]
            if (stored := self.cache.get(key)) is None:
                file = io.BytesIO()
                np.save(file, normalised(await session.states(tokens, start)).astype(np.float16))
                self.cache.put(key, stored := file.getvalue())
            return np.asarray(np.load(io.BytesIO(stored)))

        methods = ("continue_text", "probabilities", "token_logprobs")
        return SimpleNamespace(states=states, **{name: getattr(session, name) for name in methods})

    async def close(self) -> None:
        await self.backend.close()
