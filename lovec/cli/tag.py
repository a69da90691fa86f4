"""Score a given answer to a question, and leave its text as it is."""

from collections.abc import Sequence
from pathlib import Path

from lovec.cli import options
from lovec.cli.terminal import read_input, show
from lovec.errors import printable
from lovec.types.records import read_text


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.new_parser("tag", __doc__)
    options.add_printing(parser)
    parser.add_argument("question")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="the answer (default, or '-': standard input)")
    source.add_argument("--file", type=Path, help="a text file that holds the answer")
    # Before Python 3.12, argparse misses an optional positional that follows an option.
    args, rest = parser.parse_known_args(arguments)
    if args.text is None and args.file is None and len(rest) == 1 and not rest[0].startswith("--"):
        args.text = rest.pop()
    if rest:
        parser.error(f"unrecognized arguments: {printable(' '.join(rest))}")

    text = "-" if args.text is None and not args.file else args.text
    question = options.read_question(args, text)
    if args.file:
        text = read_text(args.file)
    elif text == "-":
        text = read_input("the text to score as an argument, with --file")
    else:
        options.warn_if_file(text, "--file")
    context = options.read_context(args.context)
    setup = options.Setup.load(args)
    answer = setup.lm.tag(question, text, context=setup.passages_for(question, text, context))
    show(answer, answer, args.min_confidence, as_json=args.json)
