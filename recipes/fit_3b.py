"""Fit lovec-3b's probe: on lovec's own data, and on answers that people labelled.

python -m recipes.fit_3b --ragtruth ragtruth.jsonl.gz --truthfulqa truthfulqa.jsonl.gz --output DIR

With --model, it gives any other chat model the same data. States are cached, so a stopped run
goes on, and a fit on more data reads only what is new.
"""

import argparse
import sys

from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.errors import exit_on_error
from lovec.fitting.corpus import Source, bundled_sources
from lovec.fitting.heads import fit_heads
from lovec.fitting.run import CUE, read_samples, save_probe, staged_output
from lovec.fitting.states import middle_layers, open_reader
from lovec.scorers.base import Score
from recipes.labelled_answers import balanced, read_labelled, read_ragtruth, sample_questions
from recipes.truth_figures import Scored, best_threshold


def read_sources(ragtruth: str, truthfulqa: str) -> list[Source]:
    """Return all that lovec-3b is fitted on. At full weight, TruthfulQA makes the twins worse."""
    return [
        *bundled_sources(),
        Source("TruthfulQA", balanced(read_labelled(truthfulqa, "train"), each=2), weight=0.5),
        Source("RAGTruth", sample_questions(read_ragtruth(ragtruth, "train")), natural=True),
    ]


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ragtruth", metavar="FILE", required=True)
    parser.add_argument("--truthfulqa", metavar="FILE", required=True)
    parser.add_argument("--model", default="lovec-3b", help="the model to read with")
    parser.add_argument("--dtype", help="such as bfloat16 (default: 4 bits on a CPU)")
    parser.add_argument("--cache", metavar="DIR", help="where states are kept: about 3 GB")
    parser.add_argument("--output", metavar="DIR", required=True)
    args = parser.parse_args(arguments)
    sources, checkpoint = read_sources(args.ragtruth, args.truthfulqa), Checkpoint.find(args.model)
    with (
        staged_output(args.output, overwrite=False) as folder,
        open_reader(checkpoint, Cache(args.cache or folder.parent), dtype=args.dtype) as reader,
    ):
        samples = read_samples(reader, sources, progress=True)
        probe, held_out = fit_heads(samples, middle_layers(checkpoint), CUE)
        report = save_probe(probe, held_out, reader.prompter.settings, folder)
    calibrator = Checkpoint.find(args.output).settings.calibrator or float
    threshold = best_threshold(
        [
            Scored(sample.example, sample.sentence, Score(calibrator(confidence)))
            for sample, confidence in held_out
            if sample.source.name == "RAGTruth"
        ]
    )
    print(f"{report}\n\nThe best threshold for RAGTruth's answers: {threshold}")


if __name__ == "__main__":
    main(sys.argv[1:])
