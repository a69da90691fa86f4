"""`ConfidenceLM`: a language model whose sentences come with confidences."""

from __future__ import annotations

import copy
import uuid
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias, cast

from pydantic import SecretStr

from lovec import runtime
from lovec.backends.base import Backend
from lovec.backends.view import Model
from lovec.calibration.calibrator import DEFAULT_PULL, Calibrator, check_fit
from lovec.calibration.guarantee import Guarantee, Pairs, check_request
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.checkpoints.saving import save_model
from lovec.checkpoints.settings import Settings
from lovec.errors import InputError
from lovec.generation.batch import as_list, run_batch
from lovec.generation.draft import Draft
from lovec.generation.loop import check_taggable, score_text, write_answer
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.loading.engines import Engine, load
from lovec.loading.once import Once
from lovec.loading.scorers import TAGS, ScorerChoice, choose_scorer
from lovec.loading.servers import Api, connect, read_settings
from lovec.scorers.base import Scorer, model_of, needs_passages
from lovec.scorers.running import CalibratedScorer
from lovec.scorers.tags import TagScorer
from lovec.text.prompts import Prompt, Prompter, to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, to_passages
from lovec.types.rated import Rated, RatedAnswer, held_out
from lovec.types.statement import Statement

DEFAULT_MODEL = "lovec-3b"

Context: TypeAlias = Iterable[str | Passage] | None
"""Passages to put in the prompt."""

ScorerLike: TypeAlias = "str | Path | Scorer | ConfidenceLM | Any"
"""A scorer's name; a model, or its name or folder; a `Scorer`, a `Judge` or a function."""

_Work: TypeAlias = tuple[AsyncGenerator[Statement], Answer]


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
        *,
        scorer: Scorer | None = None,
    ) -> None:
        """Wrap an engine that is already running. Without `scorer`, the model's tags score it."""
        self._start(Once(lambda: (backend, prompter)), prompter.settings, name)
        self.scorer: Scorer = TagScorer(self.model) if scorer is None else scorer

    def _start(self, writer: Once[tuple[Backend, Prompter]], settings: Settings, name: str) -> None:
        self.name, self.settings, self._writer = name, settings, writer
        self._checkpoint: Checkpoint | None = None
        self._origin: list[object] = [uuid.uuid4().hex]  # What tells its weights from others.
        self._device: str | None = None
        self._closes_scorer = False

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | None = None,
        *,
        scorer: ScorerLike = None,
        backend: Engine | None = None,
        base_model: str | Path | None = None,
        device: str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | Path | None = None,
        local_files_only: bool = False,
        **engine_options: Any,
    ) -> Self:
        """Load a model into this process.

        If the scorer does not read with it, the model itself is loaded when it first has to write.

        Args:
            model: `lovec-3b` (the default), `lovec-360m`, or the folder or Hub id of a probe, an
                adapter or a full model. With `scorer="tags"`, the default is `lovec-360m`.
            scorer: What scores the sentences, in place of the model's own probe or tags.
            backend: The engine. By default `4bit` for a probe on a CPU, and else `transformers`.
            base_model: A folder with a local copy of the model under the adapter or probe.
            device: Where the model and its scorer run, such as `cpu`. By default, the best one.
            revision: The branch, tag or commit of `model` on the Hub. For a bundled model or a
                folder, that of its base model, in place of the pinned one.
            token: A Hugging Face token, for private models.
            cache_dir: Where downloads are kept.
            local_files_only: Whether to download nothing.
            **engine_options: Passed on to the engine: transformers takes `dtype` and the arguments
                of its own `from_pretrained`, `4bit` takes `threads`, and vLLM its engine arguments.

        Raises:
            ModelLoadError: If the files are missing or damaged, or don't belong together.
        """
        model = default_model(scorer) if model is None else model
        hub = {"token": token, "cache_dir": cache_dir, "local_files_only": local_files_only or None}
        hub = {name: value for name, value in hub.items() if value is not None}
        found = Checkpoint.find(model, base_model, {**hub, "revision": revision})
        choice = choose_scorer(_unwrap(scorer), found.settings.scorer, found, device, hub)
        checkpoint = replace(found, settings=choice.apply(found.settings))
        options = engine_options | ({"device": device} if device else {})
        lm = object.__new__(cls)
        lm._start(
            Once(partial(load, checkpoint, backend, options)), checkpoint.settings, found.name
        )
        lm._checkpoint, lm._device = checkpoint, device
        lm._origin = [*checkpoint.fingerprint(), backend, sorted(options.items())]
        return lm._build_scorer(choice, owns_writer=True)

    @classmethod
    def from_server(
        cls,
        base_url: str,
        model: str,
        *,
        scorer: ScorerLike = None,
        settings: Settings | str | Path | None = None,
        tokenizer: str | Path | None = None,
        api: Api | None = None,
        device: str | None = None,
        api_key: str | SecretStr | None = None,
        timeout: float | None = None,
        max_retries: int | None = None,
        max_concurrency: int | None = None,
        context_window: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Self:
        """Use a model on an OpenAI-compatible server.

        Args:
            base_url: The server's address, up to and including `/v1`.
            model: The model's name there.
            scorer: What scores the sentences. By default `evidence` with passages and `consistency`
                without, or a LoVeC model's own tags. Only `tags` asks another model to rate itself.
            settings: The served model's settings, or the file, folder or Hub id that has them.
            tokenizer: The base model's folder or Hub id, if settings and server don't name it.
            api: `vllm`, `llama.cpp` or `chat`. By default, it is asked.
            device: Where the scorer's own model runs. By default, the best one.
            api_key: This server's key. `OPENAI_API_KEY` is the default only for OpenAI itself and
                for the server that `OPENAI_BASE_URL` names.
            timeout: The longest wait for the server's next bytes, in seconds (600).
            max_retries: Further tries after a timeout, a failed connection, a 429 or a 5xx (2).
            max_concurrency: The most requests under way at once (64).
            context_window: The model's window in tokens. vLLM, llama.cpp and Ollama tell their own.
            extra_body: Fields to add to every request. They override lovec's; None removes one.
            headers: HTTP headers to add to every request, such as Azure's `api-key`.
            query: Parameters to add to every URL, beside those that `base_url` has.

        Raises:
            BackendError: If the server can't be reached, or refuses the key.
            ModelLoadError: If it lacks the model, or has not applied the adapter of `settings`.
        """
        options = {
            "api_key": api_key,
            "timeout": timeout,
            "max_retries": max_retries,
            "max_concurrency": max_concurrency,
            "context_window": context_window,
            "extra_body": extra_body,
            "headers": headers,
            "query": query,
        }
        known = read_settings(settings)
        choice = choose_scorer(_unwrap(scorer), known.scorer if known else None, device=device)
        if known or choice.name:
            known = choice.apply(known or Settings(trained=False))
        otherwise = Settings(trained=False, scorer="auto") if scorer is None else None
        lm = cls(*connect(base_url, model, known, tokenizer, api, options, otherwise), model)
        if lm.settings == otherwise:
            choice = choose_scorer("auto", device=device)
        lm._origin = [base_url, model, lm.backend.continues_answers, extra_body]
        lm._device = device
        return lm._build_scorer(choice, owns_writer=True)

    def with_scorer(self, scorer: ScorerLike) -> Self:
        """A model that shares this one's weights or server, and has another scorer.

        Args:
            scorer: As in `from_pretrained`, but for a probe that this model was not loaded with.
        """
        files = self._checkpoint if self.settings.has_probe else None
        choice = choose_scorer(_unwrap(scorer), self.settings.scorer, files, self._device)
        other = copy.copy(self)
        other.settings = choice.apply(self.settings)
        return other._build_scorer(choice, owns_writer=False)

    def _build_scorer(self, choice: ScorerChoice, *, owns_writer: bool) -> Self:
        try:
            self.scorer = choice.build(lambda: self.model)
        except BaseException:
            if owns_writer:
                self.close()
            raise
        mark = choice.fingerprint or getattr(self.scorer, "fingerprint", None)
        self._origin, self._closes_scorer = [*self._origin, mark], choice.loads_model
        return self

    @property
    def model(self) -> Model:
        """The writer: its engine, and how it is prompted. It is loaded now, if it is not yet."""
        backend, prompter = self._writer()
        return Model(backend, prompter.changed(**dict(self.settings)), self.settings.writes_tags)

    @property
    def backend(self) -> Backend:
        """The writer's engine."""
        return self.model.backend

    @property
    def prompter(self) -> Prompter:
        """What lays out the writer's prompts."""
        return self.model.prompter

    @property
    def fingerprint(self) -> str:
        """A cache key for what this model writes and how it is scored, before calibration."""
        settings = self.settings.model_dump(exclude={"calibrator", "format_version"})
        return uuid.uuid5(uuid.NAMESPACE_OID, repr([self._origin, settings])).hex

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Save the adapter or probe, or else the full model, with its scorer and calibrator.

        Of a server with a scorer, only those two are saved, for `from_server(settings=folder)`.
        If writing fails, the folder stays as it was. Files that are no model's are left alone.

        Args:
            folder: Where to save. It is made if needed.
            overwrite: Whether to replace a model that is there.
        """
        if self._checkpoint is None and self.settings.scorer is None:
            raise InputError("This model's weights are on its server, so they can't be saved here.")
        save_model(self._checkpoint, self.settings, folder, overwrite=overwrite)

    def close(self) -> None:
        """Free the model or the connections to its server, and a scorer that was loaded for it."""
        if self._writer.result:
            runtime.run(self.backend.close())
        if self._closes_scorer and (reader := model_of(self.scorer)):
            runtime.run(reader.backend.close())

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks deep-copy what they are given, and weights are for sharing.

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A ConfidenceLM can't be pickled: it holds a model or connections. Build it in each "
            "process with from_pretrained or from_server; save_pretrained keeps its calibrator."
        )

    def generate(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Answer:
        """Answer a question or a chat, scoring each sentence as it is written.

        Args:
            prompt: A string, or chat messages that end with the user's turn.
            context: Passages to answer from.
            max_new_tokens: The most tokens to write. By default 256, or a chat API's own limit.
            temperature: By default 0, which is greedy. Scores are never sampled.
            seed: Makes sampling repeatable.
            stop: Strings that end the answer, and are left out of it.
            tools: What a chat API's model may call, in OpenAI's form.
            tool_choice: Whether it must call a tool, or which.
            extra_body: Further fields of the request to a server, such as `top_p`.

        Returns:
            A list of statements, which also has the whole `text`.
        """
        return runtime.run(_collect(self._generate(prompt, context, Decoding.among(locals()))))

    async def agenerate(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Answer:
        """`generate`, without blocking the event loop."""
        decoding = Decoding.among(locals())
        if self._writer.result is None:
            await runtime.in_thread(self._writer)
        return await runtime.arun(_collect(self._generate(prompt, context, decoding)))

    def stream(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> StatementStream:
        """The statements of `generate`, each as soon as it is scored."""
        statements, answer = self._generate(prompt, context, Decoding.among(locals()), live=True)
        return StatementStream(runtime.iterate(statements), answer)

    def astream(
        self,
        prompt: Prompt,
        *,
        context: Context = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> AsyncStatementStream:
        """`stream`, for `async for`."""
        statements, answer = self._generate(prompt, context, Decoding.among(locals()), live=True)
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
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> list[Answer]:
        """`generate` for each prompt, in order.

        Args:
            contexts: The passages for each prompt.
            batch_size: How many answers are under way at once.
            progress: Whether to show a progress bar. By default, on a terminal or in a notebook.

        Raises:
            BatchError: At the end, if any prompt failed. It holds the other answers.
        """
        decoding, questions = Decoding.among(locals()), as_list(prompts, "prompts")
        self._writer()  # Here, so that loading holds up nobody else's answers.
        each = zip(questions, _contexts(contexts, len(questions)), strict=True)
        return run_batch(
            lambda one: _collect(self._generate(*one, decoding)), list(each), batch_size, progress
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
        each = zip(questions, answers, _contexts(contexts, len(questions)), strict=True)
        return run_batch(lambda one: _collect(self._tag(*one)), list(each), batch_size, progress)

    def calibrate(self, rated: Rated, *, pull: float = DEFAULT_PULL) -> Self:
        """Fit this model's confidences to your ratings, in place. `save_pretrained` keeps the fit.

        Args:
            rated: A ratings file, or its rows as dicts or `RatedAnswer`s. Those marked `train`
                are left out, since a model is too sure of what it was trained on.
            pull: How strongly the map is held to no change.
        """
        rows = held_out(rated)
        check_fit([r for row in rows for r in row.ratings if r is not None], pull)
        raw = copy.copy(self)
        raw.settings = self.settings.model_copy(update={"calibrator": None})
        pairs = [pair for answer in raw._pairs(rows) for pair in answer]
        self.settings = self.settings.model_copy(update={"calibrator": Calibrator.fit(pairs, pull)})
        return self

    def guarantee(self, rated: Rated, *, level: float = 0.9, false_below: float = 5) -> Guarantee:
        """Find a threshold at which, in `level` of answers or more, no kept sentence is false.

        Args:
            rated: As for `calibrate`: answers like those that you will filter.
            false_below: The 0-10 rating below which a sentence counts as false.
        """
        rows = held_out(rated)
        check_request(len(rows), level, false_below)
        return Guarantee.fit(self._pairs(rows), level, false_below)

    def _pairs(self, rows: Sequence[RatedAnswer]) -> list[Pairs]:
        answers = self.tag_batch(
            [row.question for row in rows],
            [row.texts for row in rows],
            contexts=[row.passages for row in rows],
        )
        return [row.pair(s.confidence for s in a) for row, a in zip(rows, answers, strict=True)]

    def _generate(
        self, prompt: Prompt, context: Context, decoding: Decoding, *, live: bool = False
    ) -> _Work:
        draft = Draft(self.model, self.scorer, to_messages(prompt))
        draft.is_live = live
        self.model.check(decoding)
        passages = to_passages(context) if decoding.tools else self._passages(context, draft)
        return write_answer(draft, passages, decoding), draft.answer

    def _tag(self, prompt: Prompt, text: str | Sequence[str], context: Context) -> _Work:
        no_writer = Model(cast(Backend, None), Prompter(self.settings, None))  # Only calibrates.
        draft = Draft(no_writer, self.scorer, to_messages(prompt), writes=False)
        return score_text(draft, self._passages(context, draft), check_taggable(text)), draft.answer

    def _passages(self, context: Context, draft: Draft) -> tuple[Passage, ...]:
        passages = to_passages(context)
        if not (passages or draft.passages) and needs_passages(self.scorer):
            raise InputError(
                "This scorer checks sentences against passages, and there are none. Pass context=, "
                "use AdaptiveRAG with a retriever, or choose scorer='lovec-3b'."
            )
        return passages


def default_model(scorer: ScorerLike) -> str:
    """The name of the model that is loaded if none is given: only the small one writes tags."""
    return "lovec-360m" if scorer == TAGS else DEFAULT_MODEL


def _unwrap(scorer: ScorerLike) -> ScorerLike:
    """A `ConfidenceLM` stands for its scorer, with its calibrator."""
    if isinstance(scorer, ConfidenceLM):
        return CalibratedScorer(scorer.scorer, scorer.settings.calibrator, scorer.fingerprint)
    return scorer


async def _collect(work: _Work) -> Answer:
    return await AsyncStatementStream(*work).collect()


def _contexts(contexts: Iterable[Context] | None, count: int) -> list[Context]:
    return [None] * count if contexts is None else as_list(contexts, "contexts", count)
