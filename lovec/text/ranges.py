"""Whether a question's figure lies in the range that names a table's row, in English."""

import math
import re

from lovec.text.quotes import terms

_FIGURE = r"[$£€]?(\d{1,3}(?:,\d{3})+|\d{1,12})(\.\d{1,6})?"
_UNIT = r"(?: ?[^\W\d]{1,12}| ?%)?"
_BETWEEN = re.compile(
    rf": (?:over |from |weeks? |days? |ages? )?{_FIGURE}{_UNIT}"
    rf",? ?(?:to|(?:and )?up to|-|\u2013) ?{_FIGURE}",
    re.IGNORECASE,
)
_BELOW = re.compile(
    rf": (?:(?P<open>under|below|less than|fewer than)|up to) {_FIGURE}", re.IGNORECASE
)
_ABOVE = re.compile(rf": (?P<open>over|above|more than) {_FIGURE}", re.IGNORECASE)
_FROM = re.compile(
    rf": {_FIGURE}{_UNIT}{_UNIT} ?(?:\+|(?:or|and) (?:more|over|above|later|longer|older))",
    re.IGNORECASE,
)
_PLAIN = re.compile(r"\d+(?:\.\d+)?")


def fits_range(question: str, row: str) -> int:
    """1 if a figure of the question is in the row's first range, -1 if none is, and else 0.

    Args:
        row: Its cells, each after a name and a colon. Units are not compared.
    """
    figures = [float(term) for term in terms(question) if _PLAIN.fullmatch(term)]
    found = [match for form in (_BETWEEN, _BELOW, _ABOVE, _FROM) if (match := form.search(row))]
    if not figures or not found:
        return 0
    match = min(found, key=re.Match.start)
    ends = [float(re.sub(r"[^\d.]", "", figure[0])) for figure in re.finditer(_FIGURE, match[0])]
    low = -math.inf if match.re is _BELOW else ends[0]
    high = math.inf if match.re in (_ABOVE, _FROM) else ends[-1]
    left_out = ends if match.groupdict().get("open") else []
    return 1 if any(low <= figure <= high and figure not in left_out for figure in figures) else -1
