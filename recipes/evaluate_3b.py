"""Measure a probe on test splits, through `tag`. Scores are cached, so a stopped run goes on.

python recipes/evaluate_3b.py twins own
python recipes/evaluate_3b.py own --scorer p-true
python recipes/evaluate_3b.py --ragtruth ragtruth.jsonl.gz --wikibio FILE --factscore FILE
"""

import argparse
import random
import sys
from collections.abc import Iterator

from lovec import ConfidenceLM
from lovec.cache import Cache
from lovec.data.bundled import bundled_path
from lovec.data.public import read_factscore, read_wikibio
from lovec.errors import exit_on_error
from lovec.evaluation.tables import Cell, Table
from lovec.evaluation.truth import ragtruth_figures, rating_figures, score_examples, twin_figures
from lovec.fitting.examples import Example
from lovec.fitting.ragtruth import read_ragtruth
from lovec.fitting.report import Scored
from lovec.types.records import read_lines

SETS = {"twins": "twins", "passages": "twins_with_context", "own": "varied_answers"}


def measure(lm: ConfidenceLM, args: argparse.Namespace) -> Iterator[tuple[str, dict[str, Cell]]]:
    def score(name: str, examples: list[Example]) -> list[Scored]:
        return score_examples(lm, examples, Cache(args.cache or True), name)

    for name in args.sets:
        rows = read_lines(bundled_path(f"data/{SETS[name]}.jsonl"), Example)
        scored = score(name, [row for row in rows if row.split == "test"])
        if name == "twins":
            scored = [one for one in scored if one.sentence.kind == "twin"]
        yield name, rating_figures(scored) if name == "own" else twin_figures(scored)
    for name, read in (("wikibio", read_wikibio), ("factscore", read_factscore)):
        if file := getattr(args, name):
            answers = [question.rated for question in read(file) if question.rated]
            some = random.Random(0).sample(answers, len(answers))[: args.biographies]
            yield name, rating_figures(score(name, [Example(**a.model_dump()) for a in some]))
    if args.ragtruth:
        marked = read_ragtruth(args.ragtruth, "test", args.questions)
        scored = score("ragtruth", [row.example() for row in marked])
        yield "ragtruth", ragtruth_figures(scored, *args.thresholds)


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of: {', '.join(SETS)}")
    parser.add_argument("--model", default="lovec-3b")
    parser.add_argument("--scorer", help="default: the model's own")
    parser.add_argument("--wikibio", metavar="FILE")
    parser.add_argument("--factscore", metavar="FILE")
    parser.add_argument("--biographies", type=int, help="a seeded sample of so many (default: all)")
    parser.add_argument("--ragtruth", metavar="FILE")
    parser.add_argument("--questions", type=int, help="a seeded sample of so many (default: all)")
    parser.add_argument(
        "--thresholds", nargs=2, type=float, default=(0.5, 0.5), help="as fit_3b.py prints them"
    )
    parser.add_argument("--cache", metavar="DIR")
    args = parser.parse_args(arguments)
    if args.sets - SETS.keys() or not (
        args.sets or args.wikibio or args.factscore or args.ragtruth
    ):
        parser.error(f"name a file, or any of: {', '.join(SETS)}")
    lm = ConfidenceLM.from_pretrained(args.model, scorer=args.scorer)
    for name, figures in measure(lm, args):
        print(Table("set", {name: figures}).to_markdown(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
