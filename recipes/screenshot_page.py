"""Ask a question on the page of `lovec serve`, and save a picture. Other flags go to the server.

It needs playwright, and chromium on the PATH.
"""

import argparse
import re
import shutil
import subprocess
import sys
import threading

from playwright.sync_api import sync_playwright


def take(url: str, questions: list[str], output: str) -> None:
    """Save the page after the last answer, with the least sure claim's evidence open."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 560}, device_scale_factor=1.5)
        page.goto(url)
        for question in questions:
            page.get_by_label("Your message").fill(question)
            page.get_by_role("button", name="Send").click()
            page.get_by_role("button", name="Send").wait_for(timeout=1_800_000)
            if page.get_by_role("alert").is_visible():
                raise SystemExit(page.get_by_role("alert").inner_text())
        print(page.locator("#messages").inner_text())
        badges = page.locator(".reply .badge").all()
        min(badges, key=lambda badge: int(badge.inner_text()[2:-1])).click()
        page.screenshot(path=output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ask", action="append", required=True, help="a question; repeatable")
    parser.add_argument("--output", default="docs/page.png")
    args, flags = parser.parse_known_args()
    command = [sys.executable, "-m", "lovec", "serve", *flags, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            for line in server.stderr:
                print(line, end="", file=sys.stderr)
                if ready := re.search(r"a page at (\S+)", line):
                    threading.Thread(target=sys.stderr.writelines, args=(server.stderr,)).start()
                    return take(ready[1], args.ask, args.output)
            raise SystemExit("The server did not start.")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
