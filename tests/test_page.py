"""The page of `lovec serve`, in a real Chromium."""

import asyncio
import os
import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from lovec import BackendError, Evidence, Passage, Span
from lovec.cli.options import Setup
from lovec.scorers import Score
from tests.fakes import tagged
from tests.serving import eventually, serving

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="It needs chromium.")
FLAGS = ["--disable-gpu", "--disable-quic"]  # Playwright turns off the background networking.
expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=\"document.title='ran'\"> <b>&amp;</b>"
SENTENCES = ["**Cats** purr.", "The 🐕 barks on Mars.", "Cows moo."]
PASSAGE = Passage(f"Pets. The 🐕 barks on Earth. {MARKUP}", metadata={"source": "<i>pets</i>.md"})


class Checker:
    """Doubts Mars. At the last sentence it waits for `go_on`, and then raises `error` if set."""

    def __init__(self):
        self.go_on, self.is_waiting, self.error, self.claims = threading.Event(), False, None, []
        self.go_on.set()

    async def score(self, claim):
        self.claims.append(claim)
        if (start := claim.text.find("Mars")) >= 0:
            passage = claim.passages[0] if claim.passages else PASSAGE
            evidence = Evidence(quote="The 🐕 barks on Earth.", passage=passage)
            return Score(0.25, [Span(start, start + 4, 0.1)], evidence, "claim")
        if "Cows" in claim.text:
            try:
                while not self.go_on.is_set():
                    self.is_waiting = True
                    await asyncio.sleep(0.01)
            finally:
                self.is_waiting = False
            if self.error:
                raise self.error
        return Score(0.9, kind="claim")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def lm(scripted):
    def script(prompt):
        return tagged(*((text, 9) for text in ([MARKUP] if "onerror" in prompt else SENTENCES)))

    lm = scripted(script)
    lm.scorer = Checker()
    return lm


@pytest.fixture
def visit(browser, lm):
    """Opens the page of a new server. No script may fail, and no request may go elsewhere."""
    problems = []
    with ExitStack() as stack:

        def open_page(width=1200, height=800, **limits):
            client = stack.enter_context(serving(Setup(lm, lm), **limits))
            home = str(client.base_url).removesuffix("v1/")
            page = browser.new_page(viewport={"width": width, "height": height})
            stack.callback(page.close)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("request", lambda r: r.url.startswith(home) or problems.append(r.url))
            page.goto(home)
            expect(page.locator("#key" if limits else "#question")).to_be_focused()
            return page

        yield open_page
    assert problems == []


def ask(page, question="Tell me of animals."):
    page.keyboard.insert_text(question)
    page.keyboard.press("Enter")
    return page.locator(".reply .sentence")


def test_a_chat_by_keyboard_streams_shades_and_shows_evidence(visit, lm):
    lm.scorer.go_on.clear()
    page = visit()
    sentences = ask(page)
    expect(sentences).to_have_text(["**Cats** purr.✓ 90%", "The 🐕 barks on Mars.✗ 25%"])
    expect(page.locator(".reply mark")).to_have_text("Mars")
    expect(page.locator(".bold")).to_have_text("Cats")
    lm.scorer.go_on.set()
    expect(page.locator(".tally")).to_have_text("2 of 3 claims at 70% or more")
    expect(page.get_by_role("button", name="Send")).to_be_visible()

    for key in ["Shift+Tab"] * 3 + ["Enter"]:  # Past the passages and the last sentence.
        page.keyboard.press(key)
    expect(page.locator("#chosen .source")).to_have_text("<i>pets</i>.md")
    expect(page.locator("#chosen blockquote")).to_have_text(PASSAGE.text)
    expect(page.locator("#chosen mark")).to_have_text("The 🐕 barks on Earth.")
    page.keyboard.press("Escape")
    expect(page.locator("#chosen")).to_be_empty()

    page.get_by_label("Threshold").press("Home")
    expect(page.locator(".tally")).to_have_text("3 of 3 claims at 0% or more")
    page.get_by_label("Your message").focus()
    expect(ask(page, MARKUP).last).to_contain_text("<b>&amp;</b>")
    expect(page.locator(".asked").last).to_have_text(MARKUP)
    assert lm.scorer.claims[-1].messages[1]["content"] == " ".join(SENTENCES)
    assert (page.title(), page.locator("img, .reply b, .asked b, i").count()) == ("lovec", 0)


def test_a_pasted_answer_is_checked_on_a_phone(visit, lm):
    page = visit(width=360, height=640)
    page.get_by_role("tab", name="Chat").press("ArrowRight")
    page.get_by_label("Answer to check").fill(f"The 🐕 barks on Mars.\n\nIt is {'very' * 40} far.")
    page.get_by_label("Passages to check").fill("The 🐕 barks on Earth.\n---\nCats purr.")
    page.get_by_role("button", name="Check", exact=True).click()
    page.locator("#checked .fails").click()
    expect(page.locator("#chosen .source")).to_have_text("Passage 1")
    expect(page.locator("#chosen h2")).to_be_in_viewport()
    assert [p.text for p in lm.scorer.claims[0].passages] == [
        "The 🐕 barks on Earth.",
        "Cats purr.",
    ]
    overflowing = "all => all.filter(e => e.scrollWidth > e.clientWidth).length"
    assert page.locator("html, #check, aside").evaluate_all(overflowing) == 0


def test_the_key_is_asked_for_errors_are_shown_and_stop_stops_the_model(visit, lm):
    page = visit(api_key="sésame")
    alert = page.get_by_role("alert")
    ask(page, "guess")
    expect(alert).to_have_text("Error: That API key is wrong.")
    page.get_by_label("API key").fill("sésame")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_have_text("scripted")

    lm.scorer.go_on.clear()
    expect(ask(page)).to_have_count(2)
    eventually(lambda: lm.scorer.is_waiting)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".reply")).to_contain_text("Stopped.")
    eventually(lambda: not lm.scorer.is_waiting)

    lm.scorer.error = BackendError("No.")
    lm.scorer.go_on.set()
    page.get_by_role("button", name="New chat").click()
    ask(page)
    expect(alert).to_contain_text("The model failed")
    expect(page.locator(".reply")).to_contain_text("This answer is incomplete.")

    page.get_by_label("Your message").focus()
    ask(page, "word " * 3000)
    expect(alert).to_contain_text("too long")
    expect(page.get_by_label("Your message")).to_have_value(("word " * 3000).strip())
