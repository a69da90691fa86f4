"""What a training run changed, on answers that it has not seen."""

from collections.abc import Sequence
from pathlib import Path

from lovec import metrics
from lovec.evaluation.analyses import HEADLINE, Scored, paired_difference
from lovec.evaluation.methods import OURS, Methods
from lovec.evaluation.pictures import reliability
from lovec.evaluation.tables import Table
from lovec.plain import load_plain
from lovec.types.rated import RatedAnswer


def report_change(start: str, folder: Path, rows: Sequence[RatedAnswer]) -> str:
    """Tag `rows` with the model `start` and with the adapter in `folder`, and compare the two.

    Returns:
        A table in Markdown. `folder` gets it as `before_after.md`, and `reliability.png`.
    """
    means = {"Before": _tagged(start, rows), "After": _tagged(folder, rows)}
    written = {name: scored.likeliest or scored for name, scored in means.items()}
    figures = {
        f"{title}, {reading}": {name: metrics.pooled(s.pairs, metric) for name, s in both.items()}
        | {"Change, paired": paired_difference(both["After"], both["Before"], metric)}
        for reading, both in (("written score", written), ("confidence", means))
        for title, metric in HEADLINE.items()
    }
    note = (
        f"On {sum(map(len, means['After'].pairs))} sentences of {len(rows)} dev answers, with 95% "
        "intervals. The written score is the likeliest of the 11, and the confidence is their mean."
    )
    markdown = Table("Metric", figures, note).to_markdown()
    (folder / "before_after.md").write_text(markdown, encoding="utf-8")
    panels = means | {f"{name}, written score": scored for name, scored in written.items()}
    reliability(panels).savefig(folder / "reliability.png", dpi=100)
    return markdown


def _tagged(model: str | Path, rows: Sequence[RatedAnswer]) -> Scored:
    lm = load_plain(model, backend=None)
    predictions = Methods(lm, list).predict(OURS, rows)
    lm.close()
    return Scored(rows, predictions)
