"""Update a probe of SmolLM3-3B with new sentences, at a fraction of the cost of a whole fit.

python -m recipes.update_3b --start DIR --truthfulqa truthfulqa.jsonl.gz --output DIR

The starting weights are the prior: a ridge regression fits only the change. Some sentences that
they were fitted on are read again, with no change as their target, to hold the rest in place.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.errors import exit_on_error
from lovec.fitting.corpus import FAULTS, KINDS, MYTHS, Source, bundled_sources, within_budget
from lovec.fitting.heads import Sample
from lovec.fitting.regression import ridge
from lovec.fitting.run import CUE, read_samples, staged_output
from lovec.fitting.states import open_reader
from lovec.scorers.probe import CASES, Probe
from lovec.scorers.signals import focused, linear, token_states
from recipes.labelled_answers import balanced, read_labelled, sample_questions


def choose_sources(
    args: argparse.Namespace, count: Callable[[str], int]
) -> tuple[list[Source], list[Source]]:
    """Return the sentences that are new to the probe, and those to read again."""
    bundled = {source.name: source for source in bundled_sources()}
    kinds = bundled.pop(KINDS)
    questions = sample_questions(read_labelled(args.truthfulqa, "train"), args.questions)
    new = [
        Source("TruthfulQA", balanced(questions, each=2)),
        bundled.pop(MYTHS),
        *within_budget([bundled.pop(FAULTS)], args.faults, count, CUE),
        kinds._replace(examples=[e for e in kinds.examples if e.source == "hedges"]),
    ]
    return new, within_budget(list(bundled.values()), args.replay, count, CUE)


def updated(probe: Probe, new: Sequence[Sample], replayed: Sequence[Sample]) -> Probe:
    """Return the probe with its truth heads moved towards the new sentences' ratings."""
    heads = dict(probe.heads)
    for with_passages, case in enumerate(CASES):
        start = heads[case]
        fresh, old = (
            [s for s in some if s.truth is not None and bool(s.example.passages) == with_passages]
            for some in (new, replayed)
        )
        readings = [sample.reading for sample in (*fresh, *old)]
        rows = np.stack([focused(r, linear(start.doubt, token_states(r))) for r in readings])
        errors = np.zeros((len(rows), 2))
        truths = np.array([[sample.truth] for sample in fresh])
        errors[: len(fresh)] = truths - linear(start.truth.T, rows[: len(fresh)])
        groups = np.array([sample.example.group for sample in (*fresh, *old)])
        heads[case] = start._replace(truth=start.truth + ridge(rows, errors, groups).weights)
    return replace(probe, heads=heads)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", metavar="DIR", required=True, help="the probe to update")
    parser.add_argument("--truthfulqa", metavar="FILE", required=True)
    parser.add_argument("--questions", type=int, default=100, help="of TruthfulQA's train split")
    parser.add_argument("--faults", type=int, default=4000, help="tokens of twins_faults.jsonl")
    parser.add_argument("--replay", type=int, default=4000, help="tokens to read again")
    parser.add_argument("--model", default="lovec-3b", help="the model to read with")
    parser.add_argument("--cache", metavar="DIR", help="where states are kept")
    parser.add_argument("--output", metavar="DIR", required=True)
    return parser.parse_args(arguments)


@exit_on_error()
def main(arguments: list[str]) -> None:
    args = parse(arguments)
    checkpoint, probe = Checkpoint.find(args.model), Probe.load(args.start)
    with (
        staged_output(args.output, overwrite=False) as folder,
        open_reader(checkpoint, Cache(args.cache or folder.parent), layers=probe.layers) as reader,
    ):
        sources = choose_sources(args, reader.prompter.count_tokens)
        new, replayed = (read_samples(reader, some, progress=True) for some in sources)
        updated(probe, new, replayed).save(folder)
        calibrator = Checkpoint.find(args.start).settings.calibrator
        checkpoint.settings.model_copy(update={"calibrator": calibrator}).save(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
