"""`ConfidenceLM`: a language model whose sentences come with confidences."""

from __future__ import annotations

import copy
import threading
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias

from lovec import runtime
from lovec.backends.base import Backend
from lovec.backends.view import Model
from lovec.calibration.calibrator import DEFAULT_PULL, Calibrator, check_fit
from lovec.calibration.guarantee import Guarantee, Pairs, check_request
from lovec.checkpoints.checkpoint import Checkpoint, claim_folder, save_settings
from lovec.checkpoints.settings import Settings
from lovec.errors import InputError
from lovec.generation.batch import as_list, run_batch
from lovec.generation.draft import Draft
from lovec.generation.loop import check_taggable, score_text, write_answer
from lovec.generation.streams import AsyncStatementStream, StatementStream
from lovec.loading.engines import Engine, load
from lovec.loading.scorers import Choice
from lovec.loading.servers import Api, connect, read_settings
from lovec.scorers.base import Scorer, model_of, needs_passages
from lovec.scorers.running import Borrowed
from lovec.scorers.tags import TagScorer
from lovec.text.prompts import Prompt, Prompter, to_messages
from lovec.types.answer import Answer
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage, to_passages
from lovec.types.rated import Rated, RatedAnswer, to_rated
from lovec.types.statement import Statement

DEFAULT_MODEL = "lovec-3b"

Context: TypeAlias = Iterable[str | Passage] | None
"""Passages to put in the prompt."""

ScorerLike: TypeAlias = "str | Path | Scorer | ConfidenceLM | Any"
"""A scorer's name; a model, or its name or folder; a `Scorer`, a `Judge` or a function."""

_Work: TypeAlias = tuple[AsyncGenerator[Statement], Answer]

_HUB_OPTIONS = {"cache_dir", "local_files_only", "revision", "subfolder", "token"}
"""These would reach the weights, but not the adapter, the tokenizer or the settings."""

_shared: dict[tuple[str | None, str | None], ConfidenceLM] = {}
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
        scorer: Scorer | None = None,
    ) -> None:
        self.backend = backend
        self.prompter = prompter
        self.name = name
        self._scorer = scorer
        self._owns_scorer = False
        self._checkpoint = checkpoint
        self._origin = list(origin) or [uuid.uuid4().hex]  # What tells its weights from others.

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | None = None,
        *,
        scorer: ScorerLike = None,
        backend: Engine | None = None,
        base_model: str | Path | None = None,
        **options: Any,
    ) -> Self:
        """Load a model into this process.

        Args:
            model: `lovec-3b`, or the folder or Hub id of a probe, an adapter or a full model. By
                default, SmolLM2-360M-Instruct with the bundled adapter.
            scorer: What scores the sentences, in place of the model's own probe or tags.
            backend: The engine. By default `4bit` for a probe on a CPU, and else `transformers`.
            base_model: A folder with a local copy of the model under the adapter or probe.
            options: For the engine. transformers takes `device`, `dtype` and the arguments of its
                own `from_pretrained`; `4bit` takes `threads`; vLLM takes its engine arguments.
        """
        if hub_options := sorted(_HUB_OPTIONS & options.keys()):
            raise InputError(
                f"{', '.join(hub_options)} can't be passed here. Set HF_TOKEN or HF_HOME, or pass "
                "the folder that huggingface_hub.snapshot_download returns."
            )
        checkpoint = Checkpoint.find(DEFAULT_MODEL if model is None else model, base_model)
        choice = _choose(scorer, checkpoint.settings, checkpoint)
        checkpoint = replace(checkpoint, settings=choice.apply(checkpoint.settings))
        origin = [*checkpoint.fingerprint(), backend, repr(sorted(options.items()))]
        lm = cls(*load(checkpoint, backend, options), checkpoint.name, checkpoint, origin)
        return lm._scored_by(choice)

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
        **options: Any,
    ) -> Self:
        """Use a model on an OpenAI-compatible server.

        Args:
            base_url: The server's address, up to and including `/v1`.
            model: The model's name there.
            scorer: What scores the sentences. With one, the server is asked for no tags.
            settings: The served model's settings, or the file, folder or Hub id that has them.
            tokenizer: The base model's folder or Hub id, if settings and server don't name it.
            api: `vllm`, `llama.cpp` or `chat`. By default, it is asked.
            options: `api_key`, `timeout`, `max_retries`, `max_concurrency`, `context_window`
                and `extra_body`.
        """
        known = read_settings(settings)
        choice = _choose(scorer, known)
        if known or choice.name:
            known = choice.apply(known or Settings(trained=False))
        backend, prompter = connect(base_url, model, known, tokenizer, api, options)
        origin = [base_url, model, backend.continues_answers, options.get("extra_body")]
        return cls(backend, prompter, model, origin=origin)._scored_by(choice)

    def _scored_by(self, choice: Choice) -> Self:
        self._origin += choice.fingerprint()
        self._owns_scorer = choice.is_borrowed
        try:
            self._scorer = choice.build(self.model) if choice.name else None
        except BaseException:
            self.close()
            raise
        return self

    @property
    def model(self) -> Model:
        """The writer."""
        return Model(self.backend, self.prompter, self.settings.writes_tags)

    @property
    def scorer(self) -> Scorer:
        """What gives each sentence its confidence, before calibration."""
        return TagScorer(self.model) if self._scorer is None else self._scorer

    @property
    def settings(self) -> Settings:
        """How this model is prompted."""
        return self.prompter.settings

    @property
    def fingerprint(self) -> str:
        """A cache key for what this model writes and how it is scored, before calibration."""
        settings = self.settings.model_dump(exclude={"calibrator", "format_version"})
        return uuid.uuid5(uuid.NAMESPACE_OID, repr([self._origin, settings])).hex

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Save the adapter or probe, or else the full model, with its scorer and calibrator.

        Of a server with a scorer, only those two are saved, for `from_server(settings=folder)`.
        """
        if self._checkpoint is not None:
            replace(self._checkpoint, settings=self.settings).save(folder, overwrite=overwrite)
        elif self.settings.scorer is None:
            raise InputError("This model's weights are on its server, so they can't be saved here.")
        else:
            claim_folder(target := Path(folder).expanduser().resolve(), overwrite=overwrite)
            save_settings(self.settings, target)

    def close(self) -> None:
        """Free the model or the connections to its server, and a scorer that was loaded for it."""
        runtime.run(self.backend.close())
        if self._owns_scorer and self._scorer and (reader := model_of(self._scorer)):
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
        statements, answer = self._generate(prompt, context, options, live=True)
        return StatementStream(runtime.iterate(statements), answer)

    def astream(
        self, prompt: Prompt, *, context: Context = None, **options: Any
    ) -> AsyncStatementStream:
        """`stream`, for `async for`."""
        statements, answer = self._generate(prompt, context, options, live=True)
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
        raw = copy.copy(self)
        raw.prompter = self.prompter.changed(calibrator=None)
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

    def _generate(
        self, prompt: Prompt, context: Context, options: dict[str, Any], *, live: bool = False
    ) -> _Work:
        draft = Draft(self.model, self.scorer, to_messages(prompt))
        draft.is_live = live
        self.model.check(decoding := Decoding.parse(options))
        passages = to_passages(context) if decoding.tools else self._passages(context, draft)
        return write_answer(draft, passages, decoding), draft.answer

    def _tag(self, prompt: Prompt, text: str | Sequence[str], context: Context) -> _Work:
        draft = Draft(self.model, self.scorer, to_messages(prompt), writes=False)
        return score_text(draft, self._passages(context, draft), check_taggable(text)), draft.answer

    def _passages(self, context: Context, draft: Draft) -> tuple[Passage, ...]:
        passages = to_passages(context)
        if not (passages or draft.passages) and needs_passages(self.scorer):
            raise InputError(
                "This scorer checks sentences against passages, and there are none. Pass context=, "
                "use AdaptiveRAG with a retriever, or choose scorer='lovec-3b'."
            )
        return passages


def shared_model(name: str | None = None, scorer: str | None = None) -> ConfidenceLM:
    """`from_pretrained(name, scorer=scorer)`, loaded once for all who ask. It stays in memory."""
    options: dict[str, Any] = {"scorer": scorer} if scorer else {}
    with _shared_lock:
        if (name, scorer) not in _shared:
            _shared[name, scorer] = ConfidenceLM.from_pretrained(name, **options)
        return _shared[name, scorer]


def _choose(scorer: ScorerLike, settings: Settings | None, own: Checkpoint | None = None) -> Choice:
    if isinstance(scorer, ConfidenceLM):
        scorer = Borrowed(scorer.scorer, scorer.settings.calibrator, scorer.fingerprint)
    return Choice.find(scorer, settings.scorer if settings else None, own)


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
