"""A whole fit: load the model, have it read the rated answers, fit the heads, and save them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from lovec import runtime
from lovec.backends.local.four_bit import supports
from lovec.backends.view import Model
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import ADAPTER_CONFIG, PROBE_FILE, Checkpoint, loading
from lovec.checkpoints.settings import PROBE, Settings
from lovec.errors import ContextWindowError, InputError
from lovec.fitting.corpus import Source, packaged, users, within
from lovec.fitting.finding import fit_finder, questions_within, read_questions
from lovec.fitting.heads import Sample, fit_probe
from lovec.fitting.report import Report, Scored
from lovec.fitting.stored import StoredStates
from lovec.loading.engines import Engine, load
from lovec.scorers.reading import read

CUE = " Wait, that's"
FEWEST_TOKENS = 3000
DEFAULT_TOKENS = 100_000
"""What two cores with AVX2 read, with a 2B model, in well under an hour."""

_DEPTHS = (17 / 36, 19 / 36, 21 / 36)
_FOR_THE_FINDER = 0.2
"""The tokens that it reads besides, as a share of the rest."""

_ANSWERS_AT_ONCE = 12
_STATES = "unfinished-fit"

_CARD = """\
---
base_model: {base}
library_name: lovec
---

# A lovec probe for {base}

Made by `lovec fit`. Load this folder with `ConfidenceLM.from_pretrained`, or pass it as `scorer=`.
It holds no weights of the model itself. The ratings in lovec's own data are model-labelled.

{report}

{warning}
"""


def fit(
    model: str | Path,
    output: str | Path,
    *,
    data: Sequence[str | Path] = (),
    tokens: int | None = None,
    backend: Engine | None = None,
    overwrite: bool = False,
    progress: bool = True,
    more: Sequence[Source] = (),
) -> Report:
    """Give a chat model a probe. If it is stopped, the same call goes on where it was.

    Args:
        model: The folder or Hub id of the model.
        output: The folder to save in, which `ConfidenceLM.from_pretrained` then loads.
        data: Ratings files of your own. Rows whose split is `test` are left out.
        tokens: About how much of the package's data to read. By default, `DEFAULT_TOKENS`.
        backend: By default `4bit` where there is no GPU and it knows the model.
        overwrite: Whether to replace a probe that is in `output`.
        more: Further rated answers, with a name and a weight of their own.
    """
    if tokens is not None and (not isinstance(tokens, int) or tokens < FEWEST_TOKENS):
        raise InputError(
            f"tokens must be a whole number of {FEWEST_TOKENS} or more, not {tokens!r}."
        )
    if backend not in (None, "4bit", "transformers"):
        raise InputError(f"backend must be '4bit' or 'transformers', not {backend!r}.")
    files = [data] if isinstance(data, str | Path) else data
    own = [users(files)] if files else []
    checkpoint = Checkpoint.find(model)
    if checkpoint.adapter is not None:
        raise InputError(f"{checkpoint.name} is an adapter. Fit the full model under it.")
    with _claimed(Path(output).expanduser().resolve(), overwrite=overwrite) as folder:
        layers = _layers(checkpoint.weights)
        reader = _load(checkpoint, backend, layers, folder / _STATES)
        try:
            budget, count = tokens or DEFAULT_TOKENS, reader.prompter.count_tokens
            sources = within(packaged(), budget, count, CUE)
            samples = read_samples(reader, [*own, *sources, *more], progress=progress)
            questions = questions_within(_FOR_THE_FINDER * budget, count)
            finder = fit_finder(questions, read_questions(reader, questions, progress=progress))
        finally:
            runtime.run(reader.backend.close())
        return save_fit(samples, finder, layers, reader.prompter.settings, folder)


def read_samples(model: Model, sources: Sequence[Source], *, progress: bool) -> list[Sample]:
    """Read in order, since neighbours share the start of their prompts."""
    rows = [(source, example) for source in sources for example in source.examples]
    found: list[list[Sample]] = [[] for _ in rows]
    waiting = zip(rows, found, strict=True)

    async def work() -> None:
        for (source, example), samples in waiting:
            for sentence, claim in zip(example.sentences, example.claims(), strict=True):
                try:
                    claim.view(model).require_room(claim.prefix + claim.text)
                except ContextWindowError as error:
                    where = f"In {source.name}, the answer to {example.question[:80]!r}"
                    raise ContextWindowError(f"{where}: {error}") from error
                if sentence.known_kind or sentence.factuality is not None:
                    reading = await read(claim, model, CUE)
                    samples.append(Sample.of(source, example, sentence, claim, reading))
            bar.update()

    with tqdm(
        total=len(rows), desc="Reading", unit="answer", disable=not progress, mininterval=1
    ) as bar:
        runtime.run_all(work() for _ in range(_ANSWERS_AT_ONCE))
    return [sample for samples in found for sample in samples]


def save_fit(
    samples: Sequence[Sample],
    finder: tuple[np.ndarray, float],
    layers: Sequence[int],
    settings: Settings,
    folder: Path,
) -> Report:
    """Fit the probe and its calibrator. The probe is written last: it marks a finished folder."""
    (probe, held_out), (weights, found) = fit_probe(samples, layers, CUE), finder
    pairs = [(score.confidence, s.truth or 0.0) for s, score in held_out if s.calibrates]
    calibrator = Calibrator.fit(pairs)
    scored: dict[str, list[Scored]] = {}
    for sample, score in held_out:
        score = replace(score, confidence=calibrator(score.confidence))
        scored.setdefault(sample.source.name, []).append(
            Scored(sample.example, sample.sentence, score)
        )
    report = Report(scored, found)
    card = _CARD.format(base=settings.base_model, report=report, warning=report.warning or "")
    (folder / "README.md").write_text(card.rstrip() + "\n", encoding="utf-8")
    settings.model_copy(update={"calibrator": calibrator}).save(folder)
    replace(probe, finder=weights).save(folder)
    return report


@contextmanager
def _claimed(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """The output folder, if nothing in it would be lost and no other fit is writing there."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; a probe is saved in a folder.")
    if (folder / PROBE_FILE).exists():
        if not overwrite:
            raise InputError(f"{folder} already holds a probe. Pass --overwrite to replace it.")
    elif not (folder / _STATES).exists():
        for name in (ADAPTER_CONFIG, "config.json", "README.md"):
            if (folder / name).exists():
                raise InputError(f"{folder} already holds a {name}. Choose a new folder.")
    (folder / _STATES).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _STATES / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another fit is writing to {folder}.") from None
    with lock:
        yield folder
    shutil.rmtree(folder / _STATES)


def _layers(weights: str) -> tuple[int, ...]:
    from transformers import AutoConfig

    with loading(f"the config of {weights}"):
        depth = AutoConfig.from_pretrained(weights).get_text_config().num_hidden_layers
    return tuple(sorted({max(1, round(share * depth)) for share in _DEPTHS}))


def _load(
    checkpoint: Checkpoint, engine: Engine | None, layers: Sequence[int], states: Path
) -> Model:
    """The model as it will be loaded and prompted once it has its probe."""
    import torch

    if engine is None:
        in_four_bits = not torch.cuda.is_available() and supports(checkpoint.weights)
        engine = "4bit" if in_four_bits else "transformers"
    settings = Settings(base_model=checkpoint.weights, trained=False, scorer="unfitted")
    backend, prompter = load(replace(checkpoint, settings=settings), engine, {"layers": layers})
    identity = [checkpoint.fingerprint(), engine, layers]
    return Model(StoredStates(backend, states, identity), prompter.changed(scorer=PROBE))
