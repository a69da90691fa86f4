"""Update a probe of SmolLM3-3B with new sentences, at a fraction of the cost of a whole fit.

python -m recipes.update_3b --start DIR --truthfulqa truthfulqa.jsonl.gz --output DIR

The starting weights are the prior: a ridge regression fits only their change. Some sentences that
they were fitted on are read again, which holds the probe in place where it was right.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.errors import exit_on_error
from lovec.fitting.corpus import TWINS, Source, bundled_sources, within_budget
from lovec.fitting.heads import Sample
from lovec.fitting.regression import ridge
from lovec.fitting.report import Figures, Report
from lovec.fitting.run import CUE, read_samples, staged_output
from lovec.fitting.states import open_reader
from lovec.scorers.probe import CASES, NOT_CLAIMS, Probe
from lovec.scorers.signals import focused, linear, pooled, token_states
from lovec.types.statement import Kind
from recipes.labelled_answers import balanced, read_labelled, sample_questions

MYTHS, FAULTS, KINDS = "myths and denials", "twins of common faults", "refusals and greetings"
NEW = ("TruthfulQA", MYTHS)
REPLAYED_WEIGHT = 2
KIND_MARGIN = 0.5


def choose_sources(args: argparse.Namespace, count: Callable[[str], int]) -> list[Source]:
    """Return the sentences that are new to the probe, and then those to read again."""
    bundled = {source.name: source for source in bundled_sources()}
    kinds = bundled.pop(KINDS)
    questions = sample_questions(read_labelled(args.truthfulqa, "train"), args.questions)
    new = [
        Source("TruthfulQA", balanced(questions, each=2)),
        bundled.pop(MYTHS),
        *within_budget([bundled.pop(FAULTS)], args.faults, count, CUE),
        kinds._replace(examples=[e for e in kinds.examples if e.source == "hedges"]),
    ]
    replayed = within_budget([bundled.pop(TWINS)], args.twins, count, CUE)
    replayed += within_budget(list(bundled.values()), args.others, count, CUE)
    return new + [source._replace(weight=REPLAYED_WEIGHT) for source in replayed]


def shifted(probe: Probe, change: np.ndarray) -> Probe:
    """Return the probe with a change to its closed-book truth head for planted errors.

    The head for a model's natural answers stays, since no new sentence is of that sort. So do
    those for passages: moved on short ones, they doubt true sentences from longer ones.
    """
    heads = probe.heads[CASES[0]]
    truth = heads.truth.copy()
    truth[0, -len(change) :] += change
    return replace(probe, heads={**probe.heads, CASES[0]: heads._replace(truth=truth)})


def update_truth(
    probe: Probe, samples: Sequence[Sample]
) -> tuple[Probe, list[tuple[Sample, Probe]]]:
    """Return the updated probe, and for each sample one that scores it as if it were held out."""
    heads = probe.heads[CASES[0]]
    own = [s for s in samples if s.truth is not None and not s.example.passages]
    rows = np.stack([focused(s.reading, linear(heads.doubt, token_states(s.reading))) for s in own])
    # A verdict beyond 0 or 1, on the right side, is no error.
    errors = np.array([s.truth for s in own]) - linear(heads.truth[0], rows).clip(0, 1)
    groups, weights = np.array([s.example.group for s in own]), [s.source.weight for s in own]
    change = ridge(rows, errors, groups, np.array(weights))
    held_out = [shifted(probe, bias) for bias in change.held_out[:, None]]
    return shifted(probe, change.weights), list(zip(own, held_out, strict=True))


def update_kinds(probe: Probe, samples: Sequence[Sample]) -> dict[Kind, np.ndarray]:
    """Return kind heads that are moved until each sentence is on its side by a margin."""
    known = [sample for sample in samples if sample.sentence.known_kind]
    rows, start = (
        np.stack([pooled(s.reading) for s in known]),
        np.stack([probe.kinds[k] for k in NOT_CLAIMS]),
    )
    sides = np.where([[s.sentence.known_kind == kind for kind in NOT_CLAIMS] for s in known], 1, -1)
    errors = sides * (KIND_MARGIN - sides * linear(start.T, rows)).clip(min=0)
    change = ridge(rows, errors, np.array([s.example.group for s in known]), penalty=0.3)
    return dict(zip(NOT_CLAIMS, start + change.weights, strict=True))


def report(pairs: Sequence[tuple[Sample, Probe]], calibrator: Callable[[float], float]) -> Report:
    """Return the figures of the new sources' samples, each scored by the probe beside it."""
    scored: dict[str, list[tuple[float, float]]] = {name: [] for name in NEW}
    for sample, probe in pairs:
        example, sentence = sample.example, sample.sentence
        if sample.source.name in NEW and sentence.factuality is not None:
            claim = example.claims()[example.sentences.index(sentence)]
            confidence = calibrator(probe.judge(claim, sample.reading).confidence)
            scored[sample.source.name].append((confidence, sentence.factuality / 10))
    return Report({name: Figures.of(some) for name, some in scored.items()})


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", metavar="DIR", required=True, help="the probe to update")
    parser.add_argument("--truthfulqa", metavar="FILE", required=True)
    parser.add_argument("--questions", type=int, default=150, help="of TruthfulQA's train split")
    parser.add_argument("--faults", type=int, default=4000, help="tokens of twins_faults.jsonl")
    parser.add_argument("--twins", type=int, default=5500, help="tokens of twins to read again")
    parser.add_argument("--others", type=int, default=2666, help="tokens of the rest to read again")
    parser.add_argument("--model", default="lovec-3b", help="the model to read with")
    parser.add_argument("--cache", metavar="DIR", help="where states are kept")
    parser.add_argument("--output", metavar="DIR", required=True)
    args = parser.parse_args(arguments)
    checkpoint, start = Checkpoint.find(args.model), Probe.load(args.start)
    calibrator = Checkpoint.find(args.start).settings.calibrator
    with (
        staged_output(args.output, overwrite=False) as folder,
        open_reader(checkpoint, Cache(args.cache or folder.parent), layers=start.layers) as reader,
    ):
        sources = choose_sources(args, reader.prompter.count_tokens)
        samples = read_samples(reader, sources, progress=True)
        probe, held_out = update_truth(start, samples)
        replace(probe, kinds=update_kinds(start, samples)).save(folder)
        changes = {"calibrator": calibrator, "four_bit": reader.prompter.settings.four_bit}
        checkpoint.settings.model_copy(update=changes).save(folder)
    before = report([(sample, start) for sample in samples], calibrator or float)
    print(f"Before:\n\n{before}\n\nAfter:\n\n{report(held_out, calibrator or float)}")


if __name__ == "__main__":
    main(sys.argv[1:])
