"""Articles from Wikipedia's API, as evidence."""

import logging
import os
import string
from collections.abc import Sequence
from importlib.metadata import version
from time import sleep
from urllib.parse import quote

from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import RetrievalError

logger = logging.getLogger(__name__)

WIKIPEDIA_API = "https://en.wikipedia.org/w/api.php"

_PAUSE = 0.35  # Before each request: under 200 a minute.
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


def add_articles(
    questions: Sequence[Question],
    cache: Cache,
    api: str = WIKIPEDIA_API,
    *,
    contact: str | None = None,
) -> None:
    """Give each question that lacks evidence the article with its entity's title, if any.

    Args:
        contact: Your email address or web page, which Wikimedia asks of every client.
            By default, the environment variable `LOVEC_CONTACT`.
    """
    lacking = [question for question in questions if question.entity and not question.evidence]
    if lacking and not _contact(contact):
        logger.warning(
            "Wikimedia may slow down or block a client that names no contact. "
            "Set LOVEC_CONTACT to your email address or web page."
        )
    articles = cache.map(
        lambda titles: [fetch_article(title, api, contact=contact) for title in titles],
        [question.entity for question in lacking],
        scope=["wikipedia", api],
        chunk=1,
        label="Wikipedia",
    )
    for question, article in zip(lacking, articles, strict=True):
        question.evidence = article or ""


def fetch_article(
    title: str, api: str = WIKIPEDIA_API, *, contact: str | None = None
) -> str | None:
    """The plain text of a page. None if there is none, or if it only lists namesakes."""
    from huggingface_hub.utils import http_backoff

    if "|" in title:  # No title has one, and the API would read two titles.
        return None
    agent = f"lovec/{version('lovec')} ({_contact(contact) or 'evidence for rating answers'})"
    sleep(_PAUSE)
    try:
        reply = http_backoff(
            "GET",
            api,
            params={**_QUERY, "titles": title},
            headers={"User-Agent": agent},
            timeout=30,
            base_wait_time=5,
            max_retries=3,
            retry_on_status_codes=(429, 503),
        )
        if "error" in (body := reply.raise_for_status().json()):
            raise ValueError(body["error"])
        page = body["query"].get("pages", [{}])[0]
        is_list = "disambiguation" in page.get("pageprops", {})
    except Exception as error:
        raise RetrievalError(f"Can't get {title!r} from {api}: {error}") from error
    return None if is_list else page.get("extract") or None


def _contact(given: str | None) -> str:
    """In a form that fits a header."""
    contact = " ".join((given or os.environ.get("LOVEC_CONTACT", "")).split())
    return quote(contact, safe=string.punctuation + " ")
