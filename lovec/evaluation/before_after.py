"""What a training run changed, on answers that it has not seen."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from lovec.evaluation.analyses import HEADLINE, Scored
from lovec.evaluation.methods import Methods
from lovec.evaluation.pictures import reliability
from lovec.evaluation.plan import pick
from lovec.evaluation.tables import Table
from lovec.metrics import pooled
from lovec.plain import load_plain
from lovec.types.rated import read_ratings


def report_change(start: str, folder: Path, files: Sequence[str], count: int) -> str:
    """Tag `count` dev answers of `files` with the model `start` and the adapter in `folder`.

    Returns:
        A Markdown table that compares them. `folder` gets it as `before_after.md`, beside
        `reliability.png`.
    """
    dev = [row for file in files for row in read_ratings(file) if row.split == "dev"]
    if not (rows := pick([row for row in dev if row.is_rated], count)):
        return "The data has no rated dev answers, so there is no table of before and after."
    means = {}
    for name, model in (("Before", start), ("After", folder)):
        with closing(load_plain(model, backend=None)) as lm:
            means[name] = Scored(rows, Methods(lm).predict("lovec", rows))
    written = {name: scored.likeliest for name, scored in means.items()}
    figures = {
        f"{title}, {reading}": {name: pooled(s.pairs, metric) for name, s in both.items()}
        | {"Change, paired": both["After"].minus(both["Before"], metric)}
        for reading, both in (("written score", written), ("confidence", means))
        for title, metric in HEADLINE.items()
    }
    note = (
        f"On {sum(map(len, means['After'].pairs))} sentences of {len(rows)} dev answers, with 95% "
        "intervals. The written score is the likeliest of the 11, and the confidence is their mean."
    )
    markdown, picture = Table("Metric", figures, note).to_markdown(), folder / "reliability.png"
    (folder / "before_after.md").write_text(markdown, encoding="utf-8")
    reliability(means | {f"{n}, written score": s for n, s in written.items()}).savefig(picture)
    return f"{markdown}\nThe reliability plot is {picture}"
