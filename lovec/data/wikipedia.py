"""Articles from Wikipedia's API, as evidence."""

import json
import logging
import os
import string
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from importlib.metadata import version
from itertools import count
from time import sleep, time
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

from lovec.cache import Cache
from lovec.data.questions import Question
from lovec.errors import RetrievalError

logger = logging.getLogger(__name__)

WIKIPEDIA_API = "https://en.wikipedia.org/w/api.php"

_TIMEOUT = 30
_PAUSE = 0.35  # Before each request: under 200 a minute.
_BACKOFF = 5  # Where a refusal names no time.
_LONGEST_WAIT = 300
_TRIES, _BLIND_TRIES = 8, 3
_QUERY = {
    "action": "query",
    "prop": "extracts|pageprops",
    "ppprop": "disambiguation",
    "explaintext": 1,
    "exsectionformat": "plain",
    "redirects": 1,
    "maxlag": 5,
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
    if "|" in title:  # No title has one, and the API would read two titles.
        return None
    agent = f"lovec/{version('lovec')} ({_contact(contact) or 'evidence for rating answers'})"
    try:
        url = f"{api}?{urlencode({**_QUERY, 'titles': title})}"
        page = _query(Request(url, headers={"User-Agent": agent})).get("pages", [{}])[0]
        is_list = "disambiguation" in page.get("pageprops", {})
    except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError) as error:
        raise RetrievalError(f"Can't get {title!r} from {api}: {error!r}") from error
    return None if is_list else page.get("extract") or None


def _contact(given: str | None) -> str:
    """In a form that fits a header."""
    contact = " ".join((given or os.environ.get("LOVEC_CONTACT", "")).split())
    return quote(contact, safe=string.punctuation + " ")


def _query(request: Request) -> Any:
    """Ask, after a pause, and again for as long as a busy server says that it is worth it."""
    wait = _PAUSE
    for attempt in count(1):
        sleep(wait)
        try:
            with urlopen(request, timeout=_TIMEOUT) as response:
                reply, headers = json.load(response), response.headers
        except HTTPError as error:
            error.close()
            if error.code not in (429, 503):
                raise
            cause, headers = str(error), error.headers
        else:
            if "error" not in reply:
                break
            cause = str(reply["error"])
            if reply["error"].get("code") not in ("maxlag", "ratelimited"):
                raise HTTPException(cause)
        asked = _seconds(headers.get("Retry-After", ""))
        wait = _BACKOFF * attempt if asked is None else max(asked, _PAUSE)
        if wait > _LONGEST_WAIT or attempt >= (_BLIND_TRIES if asked is None else _TRIES):
            raise HTTPException(f"{cause}. Try again in {wait:.0f} seconds or more.")
    return reply["query"]


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time() if date else None
