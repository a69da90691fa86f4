"""`ConfidenceLM`: a language model whose sentences come with confidences."""

from __future__ import annotations

import threading
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from lovec import runtime
from lovec.backends.base import Backend
from lovec.calibration.calibrator import DEFAULT_PULL, Calibrator, check_fit
from lovec.calibration.guarantee import Guarantee, Pairs, check_request
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.checkpoints.settings import Settings
from lovec.errors import InputError
from lovec.generation.batch import as_list, run_batch
from lovec.generation.draft import Turn
from lovec.generation.loop import check_taggable, free_form, iterative
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.loading import Api, Engine, connect, load
from lovec.text.prompts import Prompt, Prompter, to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.rated import Rated, RatedAnswer, to_rated
from lovec.types.statement import Passage, Statement, to_passages

Context: TypeAlias = Iterable[str | Passage] | None
"""Passages to put in the prompt."""

_Work: TypeAlias = tuple[AsyncGenerator[Statement], Answer]

_HUB_OPTIONS = {"cache_dir", "local_files_only", "revision", "subfolder", "token"}
"""These would reach the weights, but not the adapter, the tokenizer or the settings."""

_shared: dict[str | None, ConfidenceLM] = {}
_shared_lock = threading.Lock()


class ConfidenceLM:
    """Writes answers with a confidence for each sentence, and scores answers that others wrote.

    Build one with `from_pretrained` or `from_server`. Only `calibrate` changes it, so threads and
    tasks can share it; calls made at the same time are batched.

    Example:
        >>> lm = ConfidenceLM.from_pretrained()
        >>> lm.generate("Who was Marie Curie?").filter(0.7).text
    """

    def __init__(
        self,
        backend: Backend,
        prompter: Prompter,
        name: str,
        checkpoint: Checkpoint | None = None,
        origin: Sequence[object] = (),
    ) -> None:
        self.backend = backend
        self.prompter = prompter
        self.name = name
        self._checkpoint = checkpoint
        self._origin = list(origin) or [uuid.uuid4().hex]  # What tells its weights from others.

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | None = None,
        *,
        backend: Engine = "transformers",
        base_model: str | Path | None = None,
        **options: Any,
    ) -> Self:
        """Load a model into this process.

        Args:
            model: The folder or Hub id of an adapter, a merged model or a plain one. By default,
                SmolLM2-360M-Instruct with the bundled adapter.
            backend: The engine that runs it.
            base_model: A folder with a local copy of the adapter's base model.
            options: For the engine. transformers takes `device`, `dtype` and the arguments of its
                own `from_pretrained`; vLLM takes its engine arguments.
        """
        if hub_options := sorted(_HUB_OPTIONS & options.keys()):
            raise InputError(
                f"{', '.join(hub_options)} can't be passed here. Set HF_TOKEN or HF_HOME, or pass "
                "the folder that huggingface_hub.snapshot_download returns."
            )
        checkpoint = Checkpoint.find(model, base_model)
        origin = [*checkpoint.fingerprint(), backend, repr(sorted(options.items()))]
        return cls(*load(checkpoint, backend, options), checkpoint.name, checkpoint, origin)

    @classmethod
    def from_server(
        cls,
        base_url: str,
        model: str,
        *,
        settings: Settings | str | Path | None = None,
        tokenizer: str | Path | None = None,
        api: Api | None = None,
        **options: Any,
    ) -> Self:
        """Use a model on an OpenAI-compatible server.

        Args:
            base_url: The server's address, up to and including `/v1`.
            model: The model's name there.
            settings: The served model's settings, or the file, folder or Hub id that has them.
            tokenizer: The base model's folder or Hub id, if settings and server don't name it.
            api: `vllm`, `llama.cpp` or `chat`. By default, it is asked.
            options: `api_key`, `timeout`, `max_retries`, `max_concurrency`, `context_window`
                and `extra_body`.
        """
        backend, prompter = connect(base_url, model, settings, tokenizer, api, options)
        origin = [base_url, model, backend.continues_answers, options.get("extra_body")]
        return cls(backend, prompter, model, origin=origin)

    @property
    def settings(self) -> Settings:
        """How this model is prompted."""
        return self.prompter.settings

    @property
    def fingerprint(self) -> str:
        """A cache key for what this model writes and how it weighs scores, before calibration."""
        settings = self.settings.model_dump(exclude={"calibrator", "format_version"})
        return uuid.uuid5(uuid.NAMESPACE_OID, repr([self._origin, settings])).hex

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Save the adapter, or the full model if there is none, for `from_pretrained`."""
        if self._checkpoint is None:
            raise InputError("This model's weights are on its server, so they can't be saved here.")
        replace(self._checkpoint, settings=self.settings).save(folder, overwrite=overwrite)

    def close(self) -> None:
        """Free the model, or the connections to its server."""
        runtime.run(self.backend.close())

    def generate(self, prompt: Prompt, *, context: Context = None, **options: Any) -> Answer:
        """Answer a question or a chat, scoring each sentence as it is written.

        Args:
            prompt: A string, or chat messages that end with the user's turn.
            context: Passages to answer from.
            options: `max_new_tokens` (256), `temperature` (0, greedy), `seed` and `stop`.
        """
        return runtime.run(_collect(self._generate(prompt, context, options)))

    async def agenerate(self, prompt: Prompt, *, context: Context = None, **options: Any) -> Answer:
        """`generate`, without blocking the event loop."""
        return await runtime.arun(_collect(self._generate(prompt, context, options)))

    def stream(self, prompt: Prompt, *, context: Context = None, **options: Any) -> StatementStream:
        """The statements of `generate`, each as soon as it is scored."""
        statements, answer = self._generate(prompt, context, options)
        return StatementStream(runtime.iterate(statements), answer)

    def astream(
        self, prompt: Prompt, *, context: Context = None, **options: Any
    ) -> AsyncStatementStream:
        """`stream`, for `async for`."""
        statements, answer = self._generate(prompt, context, options)
        return AsyncStatementStream(runtime.aiterate(statements), answer)

    def tag(self, prompt: Prompt, text: str | Sequence[str], *, context: Context = None) -> Answer:
        """Score anyone's answer to `prompt`, leaving its text as it is.

        Args:
            prompt: The question or chat that the text answers.
            text: The answer. Given a list of sentences, there is one statement for each.
            context: Passages to judge it by.
        """
        return runtime.run(_collect(self._tag(prompt, text, context)))

    async def atag(
        self, prompt: Prompt, text: str | Sequence[str], *, context: Context = None
    ) -> Answer:
        """`tag`, without blocking the event loop."""
        return await runtime.arun(_collect(self._tag(prompt, text, context)))

    def generate_batch(
        self,
        prompts: Iterable[Prompt],
        *,
        contexts: Iterable[Context] | None = None,
        batch_size: int = 16,
        progress: bool | None = None,
        **options: Any,
    ) -> list[Answer]:
        """`generate` for each prompt, in order.

        Args:
            contexts: The passages for each prompt.
            batch_size: How many answers are under way at once.
            progress: Whether to show a progress bar. By default, on a terminal or in a notebook.

        Raises:
            BatchError: At the end, if any prompt failed. It holds the other answers.
        """
        Decoding.parse(options)
        questions = as_list(prompts, "prompts")
        passages = _contexts(contexts, len(questions))
        return _batch(
            lambda i: self._generate(questions[i], passages[i], options),
            len(questions),
            batch_size,
            progress,
        )

    def tag_batch(
        self,
        prompts: Iterable[Prompt],
        texts: Iterable[str | Sequence[str]],
        *,
        contexts: Iterable[Context] | None = None,
        batch_size: int = 16,
        progress: bool | None = None,
    ) -> list[Answer]:
        """`tag` for each prompt and its text, in order. See `generate_batch`."""
        questions = as_list(prompts, "prompts")
        answers = as_list(texts, "texts", len(questions))
        passages = _contexts(contexts, len(questions))
        return _batch(
            lambda i: self._tag(questions[i], answers[i], passages[i]),
            len(questions),
            batch_size,
            progress,
        )

    def calibrate(self, rated: Rated, *, pull: float = DEFAULT_PULL) -> Self:
        """Fit this model's confidences to your ratings, in place. `save_pretrained` keeps the fit.

        Args:
            rated: A ratings file, or its rows as dicts or `RatedAnswer`s. All of them are used,
                and the model should not have been trained on any.
            pull: How strongly the map is held to no change.
        """
        rows = to_rated(rated)
        check_fit([r for row in rows for r in row.ratings if r is not None], pull)
        raw = ConfidenceLM(self.backend, self.prompter.changed(calibrator=None), self.name)
        pairs = [pair for answer in raw._pairs(rows) for pair in answer]
        self.prompter = self.prompter.changed(calibrator=Calibrator.fit(pairs, pull))
        return self

    def guarantee(self, rated: Rated, *, level: float = 0.9, false_below: float = 5) -> Guarantee:
        """Find a threshold at which, in `level` of answers or more, no kept sentence is false.

        Args:
            rated: As for `calibrate`: answers like those that you will filter.
            false_below: The 0-10 rating below which a sentence counts as false.
        """
        rows = to_rated(rated)
        check_request(len(rows), level, false_below)
        return Guarantee.fit(self._pairs(rows), level, false_below)

    def _pairs(self, rows: Sequence[RatedAnswer]) -> list[Pairs]:
        answers = self.tag_batch(
            [row.question for row in rows],
            [row.texts for row in rows],
            contexts=[row.passages for row in rows],
        )
        return [row.pair(s.confidence for s in a) for row, a in zip(rows, answers, strict=True)]

    def _generate(self, prompt: Prompt, context: Context, options: dict[str, Any]) -> _Work:
        turn = Turn(self.backend, self.prompter, to_messages(prompt))
        return free_form(turn, to_passages(context), Decoding.parse(options)), turn.answer

    def _tag(self, prompt: Prompt, text: str | Sequence[str], context: Context) -> _Work:
        turn = Turn(self.backend, self.prompter, to_messages(prompt))
        return iterative(turn, to_passages(context), check_taggable(text)), turn.answer


def shared_model(name: str | None = None) -> ConfidenceLM:
    """`from_pretrained(name)`, loaded once for all who ask. It stays in memory."""
    with _shared_lock:
        if name not in _shared:
            _shared[name] = ConfidenceLM.from_pretrained(name)
        return _shared[name]


async def _collect(work: _Work) -> Answer:
    return await AsyncStatementStream(*work).collect()


def _contexts(contexts: Iterable[Context] | None, count: int) -> list[Context]:
    return [None] * count if contexts is None else as_list(contexts, "contexts", count)


def _batch(
    start: Callable[[int], _Work], count: int, batch_size: int, progress: bool | None
) -> list[Answer]:
    return runtime.run(
        run_batch(lambda i: _collect(start(i)), count, batch_size=batch_size, progress=progress)
    )
