"""Articles from Wikipedia's API, as evidence."""

import json
from collections.abc import Sequence
from http.client import HTTPException
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from lovec import __version__
from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import RetrievalError

WIKIPEDIA_API = "https://en.wikipedia.org/w/api.php"

_TIMEOUT = 30
_QUERY = {
    "action": "query",
    "prop": "extracts|pageprops",
    "ppprop": "disambiguation",
    "explaintext": 1,
    "exsectionformat": "plain",
    "redirects": 1,
    "format": "json",
    "formatversion": 2,
}


def add_articles(questions: Sequence[Question], cache: Cache, api: str = WIKIPEDIA_API) -> None:
    """Give each question that lacks evidence the article with its entity's title, if any."""
    lacking = [question for question in questions if question.entity and not question.evidence]
    articles = cache.map(
        lambda titles: [fetch_article(title, api) for title in titles],
        [question.entity for question in lacking],
        scope=["wikipedia", api],
        chunk=1,
        label="Wikipedia",
    )
    for question, article in zip(lacking, articles, strict=True):
        question.evidence = article or ""


def fetch_article(title: str, api: str = WIKIPEDIA_API) -> str | None:
    """The plain text of a page. None if there is none, or if it only lists namesakes."""
    if "|" in title:  # No title has one, and the API would read two titles.
        return None
    try:
        request = Request(
            f"{api}?{urlencode({**_QUERY, 'titles': title})}",
            headers={"User-Agent": f"lovec/{__version__} (evidence for rating answers)"},
        )
        with urlopen(request, timeout=_TIMEOUT) as response:
            page = json.load(response)["query"].get("pages", [{}])[0]
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        raise RetrievalError(f"Can't get {title!r} from {api}: {error!r}") from error
    return None if "disambiguation" in page.get("pageprops", {}) else page.get("extract") or None
