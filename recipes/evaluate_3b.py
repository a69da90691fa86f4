"""Measure probes of one model on test splits. States are cached, so a second probe reads nothing.

python -m recipes.evaluate_3b twins passages own
python -m recipes.evaluate_3b twins --probes lovec-3b runs/refitted
python -m recipes.evaluate_3b own --scorer p-true
python -m recipes.evaluate_3b --labelled truthfulqa.jsonl.gz --ragtruth ragtruth.jsonl.gz
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lovec import ConfidenceLM
from lovec.cache import Cache
from lovec.calibration.calibrator import Calibrator
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.data.bundled import bundled_path
from lovec.data.public import read_factscore, read_wikibio
from lovec.errors import exit_on_error
from lovec.evaluation.tables import Cell, Table
from lovec.fitting.examples import Example
from lovec.fitting.states import open_reader
from lovec.scorers.base import Scorer
from lovec.scorers.probe import Probe, ProbeScorer
from lovec.types.records import read_lines
from recipes.labelled_answers import read_labelled, read_ragtruth, sample_questions
from recipes.truth_figures import (
    Scored,
    label_figures,
    ragtruth_figures,
    rating_figures,
    score_examples,
    twin_figures,
)


class TestSet(NamedTuple):
    name: str
    examples: Sequence[Example]
    figures: Callable[[Sequence[Scored]], dict[str, Cell]]


def differing_twin_figures(scored: Sequence[Scored]) -> dict[str, Cell]:
    """Only the sentences that differ count: the rest are easy."""
    return twin_figures([one for one in scored if one.sentence.kind == "twin"])


BUNDLED = {
    "twins": ("twins", differing_twin_figures),
    "passages": ("twins_with_context", twin_figures),
    "own": ("varied_answers", rating_figures),
}


def chosen_sets(args: argparse.Namespace) -> Iterator[TestSet]:
    sample = partial(sample_questions, questions=args.questions, answers=args.answers)
    for name in args.sets:
        file, figures = BUNDLED[name]
        rows = read_lines(bundled_path(f"data/{file}.jsonl"), Example)
        yield TestSet(name, sample([row for row in rows if row.split == "test"]), figures)
    for file in args.labelled:
        yield TestSet(Path(file).name, sample(read_labelled(file, args.split)), label_figures)
    for name, read in (("wikibio", read_wikibio), ("factscore", read_factscore)):
        if file := getattr(args, name):
            rows = [Example(**asked.rated.model_dump()) for asked in read(file) if asked.rated]
            yield TestSet(name, sample(rows), rating_figures)
    if args.ragtruth:
        rows = sample(read_ragtruth(args.ragtruth, "test"))
        yield TestSet("ragtruth", rows, lambda scored: ragtruth_figures(scored, *args.thresholds))


def measure(sets: Sequence[TestSet], scorers: dict[str, tuple[Scorer, Calibrator | None]]) -> None:
    for name, examples, figures in sets:
        rows = {label: figures(score_examples(*both, examples)) for label, both in scorers.items()}
        print(Table(name, rows).to_markdown(), end="\n\n", flush=True)


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of: {', '.join(BUNDLED)}")
    parser.add_argument("--probes", nargs="+", default=["lovec-3b"], help="all for one model")
    parser.add_argument("--scorer", help="measure this scorer on that model instead")
    parser.add_argument("--labelled", metavar="FILE", nargs="+", default=[])
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="of those files")
    parser.add_argument("--wikibio", metavar="FILE")
    parser.add_argument("--factscore", metavar="FILE")
    parser.add_argument("--ragtruth", metavar="FILE")
    parser.add_argument(
        "--thresholds", nargs=2, type=float, default=(0.7, 0.75), help="of answers, and of spans"
    )
    parser.add_argument("--questions", type=int, help="a seeded sample of so many (default: all)")
    parser.add_argument("--answers", type=int, help="at most so many to each question")
    parser.add_argument("--dtype", help="such as bfloat16 (default: 4 bits on a CPU)")
    parser.add_argument("--cache", metavar="DIR")
    args = parser.parse_args(arguments)
    sets = [] if args.sets - BUNDLED.keys() else list(chosen_sets(args))
    if not sets:
        parser.error(f"name a file, or any of: {', '.join(BUNDLED)}")
    if args.scorer:
        lm = ConfidenceLM.from_pretrained(args.probes[0], scorer=args.scorer)
        measure(sets, {args.scorer: (lm.scorer, lm.settings.calibrator)})
        return
    fitted = [Checkpoint.find(name) for name in args.probes]
    probes = [Probe.load(checkpoint.folder) for checkpoint in fitted]
    if len({(c.weights, probe.layers) for c, probe in zip(fitted, probes, strict=True)}) > 1:
        parser.error("the probes must read the same layers of the same model")
    cache, layers = Cache(args.cache or True), probes[0].layers
    with open_reader(fitted[0], cache, layers=layers, dtype=args.dtype) as reader:
        measure(
            sets,
            {
                checkpoint.name: (ProbeScorer(reader, probe), checkpoint.settings.calibrator)
                for checkpoint, probe in zip(fitted, probes, strict=True)
            },
        )


if __name__ == "__main__":
    main(sys.argv[1:])
