"""A whole fit: load the model, have it read the rated answers, fit the heads, and save them."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from lovec.backends.view import Model
from lovec.cache import Cache
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import ADAPTER_CONFIG, CARD, PROBE_FILE, Checkpoint
from lovec.checkpoints.saving import may_write_card
from lovec.checkpoints.settings import Settings
from lovec.errors import InputError
from lovec.files import put_in_place, sole_writer
from lovec.fitting.corpus import TWINS, Source, bundled_sources, user_source, within_budget
from lovec.fitting.heads import Sample, fit_heads
from lovec.fitting.report import Figures, Report
from lovec.fitting.retrieval import fit_retrieval
from lovec.fitting.states import middle_layers, open_reader, read_answers
from lovec.scorers.probe import Probe
from lovec.scorers.signals import Wording
from lovec.types.checks import check_count

CUE = " Wait, that's"
FEWEST_TOKENS = 3000
DEFAULT_TOKENS = 100_000
"""A 3B model in 4 bits reads about 25 tokens a second on each AVX2 core."""

_WORK_FOLDER = "unfinished-fit"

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
    backend: Literal["4bit", "transformers"] | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Report:
    """Give a chat model a probe. If it is stopped, the same call goes on where it was.

    Args:
        model: The folder or Hub id of the model.
        output: The folder to save in, which `ConfidenceLM.from_pretrained` then loads.
        data: Ratings files of your own. Rows whose split is `test` are left out.
        tokens: About how much of the package's data to read. By default, 100,000.
        backend: By default `4bit` on a CPU, if it knows the model.
        device: Such as `cpu` or `cuda:1`. By default, the best there is.
        overwrite: Whether to replace a probe that is in `output`.
        progress: Whether to show progress bars.

    Returns:
        How the probe did on sentences that were held out from its fit.
    """
    tokens = check_count(DEFAULT_TOKENS if tokens is None else tokens, "tokens", FEWEST_TOKENS)
    if backend not in (None, "4bit", "transformers"):
        raise InputError(f"backend must be '4bit' or 'transformers', not {backend!r}.")
    files = [data] if isinstance(data, str | Path) else data
    sources = [user_source(files)] if files else []
    checkpoint = Checkpoint.find(model)
    if checkpoint.adapter is not None:
        raise InputError(f"{checkpoint.name} is an adapter. Fit the full model under it.")
    with (
        staged_output(output, overwrite=overwrite) as folder,
        open_reader(checkpoint, Cache(folder.parent), backend=backend, device=device) as reader,
    ):
        sources += within_budget(bundled_sources(), tokens, reader.prompter.count_tokens, CUE)
        fit_retrieval(reader, folder, tokens // 10, progress=progress)
        samples = read_samples(reader, sources, progress=progress)
        probe, held_out = fit_heads(samples, middle_layers(checkpoint), CUE)
        return save_probe(probe, held_out, reader.prompter.settings, folder)


def save_probe(
    probe: Probe, held_out: Sequence[tuple[Sample, float]], settings: Settings, folder: Path
) -> Report:
    """Calibrate a probe on its held-out confidences, and write it, its settings and its card."""
    calibrator = Calibrator.fit([(raw, s.truth or 0.0) for s, raw in held_out if s.calibrates])
    pairs: dict[str, list[tuple[float, float]]] = {}
    for sample, raw in held_out:
        if sample.source.name != TWINS or sample.sentence.kind == "twin":  # The rest are easy.
            pairs.setdefault(sample.source.name, []).append((calibrator(raw), sample.truth or 0.0))
    report = Report({name: Figures.of(some) for name, some in pairs.items()})
    card = _CARD.format(base=settings.base_model, report=report, warning=report.warning or "")
    (folder / CARD).write_text(card.rstrip() + "\n", encoding="utf-8")
    settings.model_copy(update={"calibrator": calibrator}).save(folder)
    probe.save(folder)
    return report


def read_samples(reader: Model, sources: Sequence[Source], *, progress: bool) -> list[Sample]:
    """Return each sentence of the sources with the model's reading of it."""
    rows = [(source, example) for source in sources for example in source.examples]
    found = read_answers(reader, [example for _, example in rows], cue=CUE, progress=progress)
    return [
        Sample(source, example, sentence, reading, Wording.of(claim, reading))
        for (source, example), readings in zip(rows, found, strict=True)
        for sentence, claim, reading in zip(
            example.sentences, example.claims(), readings, strict=True
        )
    ]


@contextmanager
def staged_output(output: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to write in, whose files move to `output` if the block ends well.

    Its parent keeps unfinished work. `output` is refused if something in it would be lost, or if
    another fit is writing there.
    """
    folder = Path(output).expanduser().resolve()
    work = folder / _WORK_FOLDER
    if folder.is_file():
        raise InputError(f"{folder} is a file; a probe is saved in a folder.")
    if (folder / PROBE_FILE).exists():
        if not overwrite:
            raise InputError(f"{folder} already holds a probe. Pass --overwrite to replace it.")
    elif not work.exists():
        for name in (ADAPTER_CONFIG, "config.json", CARD):
            if (folder / name).exists():
                raise InputError(f"{folder} already holds a {name}. Choose a new folder.")
    (work / "files").mkdir(parents=True, exist_ok=True)
    with sole_writer(work / "lock", folder):
        yield work / "files"
        # The probe goes last, since it marks a finished folder.
        for file in sorted((work / "files").iterdir(), key=lambda file: file.name == PROBE_FILE):
            if file.name != CARD or may_write_card(folder):
                put_in_place(file, folder / file.name)
    shutil.rmtree(work)
