"""Answer a question, or a file of questions, with a confidence for each sentence."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from lovec.cli import options
from lovec.cli.batch import answer_file
from lovec.cli.terminal import show


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.new_parser("ask", __doc__)
    options.add_writing(parser)
    options.add_printing(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("question", nargs="?", help="'-' reads it from standard input")
    source.add_argument("--file", type=Path, help="questions: .txt, .csv, .tsv, .jsonl or .json")
    parser.add_argument("--output", type=Path, help="a .jsonl or .csv file; run again to resume")
    parser.add_argument("--batch-size", type=options.positive, default=8, metavar="N")
    args = parser.parse_args(arguments)
    if args.file:
        return answer_file(args)
    if args.output:
        parser.error("--output needs --file. For one question, redirect the output of --json")

    decoding, question = options.decoding(args), options.read_question(args)
    options.warn_if_file(question, "--file")
    context = options.read_context(args.context)
    setup = options.Setup.load(args)
    with closing(setup.answerer.stream(question, context=context, **decoding)) as stream:
        show(stream, stream.answer, args.min_confidence, as_json=args.json)
