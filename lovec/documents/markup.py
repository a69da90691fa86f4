"""What a reader sees of Markdown, reStructuredText and HTML."""

import copy
import html
import re
from collections.abc import Callable

from bs4 import BeautifulSoup, Tag, UnicodeDammit
from bs4.dammit import EncodingDetector

from lovec.documents import sphinx

_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n([\w-]+ *[:=].*?)\n\1[ \t]*$", re.M | re.S)
_TITLE = re.compile(r"^title *[:=][ \t\"']*(.*[^\s\"'])", re.M)

_NOT_SHOWN = r"""(?x)
    ^(?P<mark>```+|:::+) \{(?P<name>[\w-]+)\} (?P<argument>.*)   # MyST's directives
    (?P<body> (?:\n(?!(?P=mark)).*)*+ ) \n(?P=mark)$
    | (?P<role> \{[a-z]+\}`[^`]+` )                              # and its references.
    | (?P<code> ^[ \t]*(?P<fence>```+|~~~+) (?s:.*?) (?:^[ \t]*(?P=fence)|\Z) | `[^`\n]+` )
    | <!-- (?s:(?!<!--).)*? -->                          # Comments: HTML's,
    | ^\[(?://|comment)\]:[ ].*                          # Markdown's,
    | \{/\* (?s:(?!\{/\*).)*? \*/\}                      # MDX's and Liquid's.
    | \{%-?[ ]*comment[ ]*-?%\} (?s:(?!\{%-?[ ]*comment).)*? \{%-?[ ]*endcomment[ ]*-?%\}
    | (?<!\w)!?\[(?P<label>[^][]*)\] \((?!WEB_LINK)[^()\n]*\)                   # A local link.
    | </?(?:div|span|details|summary|p|style(?s:(?!<style).)*?</style)\b[^<>]*>  # Layout.
    | (?P<table> ^<table (?s:(?!<table).)*? </table> )
    | (?P<entity> &\#?\w+; )
""".replace("WEB_LINK", sphinx.WEB_LINK.pattern)
"""What Markdown hides or shows in another form. Code comes first, so that it stays as it is."""

_MDX_STATEMENT = r"|^(?:import|export)[ ].*(?:\n.+)*"


def visible_text(text: str, suffix: str, convert_html: Callable[[str], str]) -> str:
    """Return Markdown without comments, imports, front matter, or the targets of local links.

    The title in front matter becomes a heading. `convert_html` turns an HTML table into Markdown.
    """

    def shown(found: re.Match[str]) -> str:
        if found["name"]:
            block = sphinx.directive(found["name"], found["argument"], found["body"])
            return found[0] if block is None else re.sub(not_shown, shown, block, flags=re.M)
        if found["role"]:
            return sphinx.link_labels(found[0])
        table = found["table"] and f"\n{convert_html(found[0])}\n"
        return table or found["code"] or found["label"] or html.unescape(found["entity"] or "")

    if suffix == ".rst":
        return sphinx.from_rst(text)
    front = _FRONT_MATTER.match(text)
    not_shown = _NOT_SHOWN + (_MDX_STATEMENT if suffix == ".mdx" else "")
    body = re.sub(not_shown, shown, text[front.end() if front else 0 :], flags=re.M)
    title = front and _TITLE.search(front[2])
    return f"# {title[1]}\n{body}" if title and not body.lstrip().startswith("# ") else body


def visible_html(data: bytes | str) -> str:
    """Return a page without navigation, with closed tabs opened and merged cells written out."""
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) or "cp1252"
    text = UnicodeDammit(data, user_encodings=["utf-8", declared]).unicode_markup  # type: ignore[arg-type]
    # The comment ends any tag left open, for which the parser would take quadratic time.
    page = BeautifulSoup(f"{text}<!---->", "html.parser")
    if page.title and not page.h1:
        page.insert(0, page.new_tag("h1", string=page.title.get_text()))
    for element in page.select("head, title:not(svg title), nav, [role=navigation], a.headerlink"):
        element.extract()
    for image in page.select("img, svg, [aria-label]:empty"):
        image.replace_with(str(image.get("alt") or image.get("aria-label") or image.get_text()))
    for link in page.select("a"):
        if not sphinx.WEB_LINK.match(str(link.get("href"))):
            link.unwrap()
    for element in page.select("[hidden], [style]"):
        del element["hidden"], element["style"]
    for table in page.select("table"):
        _split_merged_cells([r for r in table.select("tr") if r.find_parent("table") is table])
    return str(page)


def _split_merged_cells(rows: list[Tag]) -> None:
    """Copy a cell into each row and column that it spans."""
    grid: list[dict[int, Tag]] = [{} for _ in rows]
    for index, row in enumerate(rows):
        for cell in row.find_all(["td", "th"], recursive=False):
            first = next(n for n in range(len(grid[index]) + 1) if n not in grid[index])
            spans = (str(cell.extract().attrs.pop(name, "")) for name in ("rowspan", "colspan"))
            down, across = (int(span) or 1 if span.isdecimal() else 1 for span in spans)
            for below in grid[index : index + down]:
                below.update(dict.fromkeys(range(first, first + min(across, 50)), cell))
        row.extend([copy.copy(cell) for _, cell in sorted(grid[index].items())])
