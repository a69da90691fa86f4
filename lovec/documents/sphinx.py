"""Sphinx's markup as plain Markdown: reStructuredText, and the directives of MyST Markdown."""

import re
import textwrap

WEB_LINK = re.compile("https?:|mailto:|tel:")
"""The start of an address that a reader can use outside the documents. Other links lose theirs."""

_TITLE = re.compile(r"^(?:([=~^\"'`#*+:._-])\1{2,}\n *)?(\S.*)\n([=~^\"'`#*+:._-])\3{2,}$", re.M)
_COMMENT = re.compile(r"^\.\.(?: (?!\[|_.*https?:|.*::).*|$)(?:\n+[ \t]+.*)*", re.M)
_BLOCK = re.compile(
    r"^(?P<indent> *)\.\. (?P<name>[\w:-]+?)::(?P<argument> .*)?$"
    r"(?P<body>(?:\n++(?P=indent)[ \t].*)*)"
    r"|(?<=::)\n\n++(?P<depth>[ \t]++).*(?:\n++(?P=depth).*)*",  # A literal block.
    re.M,
)
_OPTIONS = re.compile(r"\A(?:\n[ \t]*:[^:\n]+:(?: .*|$))+", re.M)
_CAPTION = re.compile(r":caption: (.*)")
_LINK = re.compile(
    r"(?:[:{](?:file|kbd|samp|command|envvar|option|mod|func|class|meth)[:}]|(?=``))"
    r"(?P<code>``.+?``|`[^`]+`)"
    r"|[:{](?:ref|doc|term|any)[:}]`(?P<label>[^`<]+)(?:<[^`]*>)?`"
    r"|(?<!\S)`(?P<words>[^`<\s][^`<]*)(?:<(?P<address>[^`]*)>)?`__?(?!\w)"
)

_CODE = {"code", "code-block", "sourcecode"}
_UNSEEN = {"meta", "toctree", "index", "highlight", "contents"}
_TITLED = {"tab", "tab-item", "group-tab", "tab-set", "tabs", "admonition", "rubric", "dropdown"}
_NOTICES = "note warning attention caution danger error hint important tip deprecated"
_LABELS = {name: f"{name.capitalize()}:" for name in _NOTICES.split()} | {
    "seealso": "See also:",
    "versionadded": "Added in version",
    "versionchanged": "Changed in version",
}


def from_rst(text: str) -> str:
    """Return Markdown for reStructuredText. Its lists, tables and indented code stay as written."""
    levels: dict[tuple[str, str], int] = {}  # By the order in which each underline first appears.

    def heading(title: re.Match[str]) -> str:
        level = levels.setdefault((title[1], title[3]), len(levels) + 1)
        return f"{'#' * min(level, 6)} {title[2]}"

    text = _COMMENT.sub("", re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text))
    return _rst_blocks(_TITLE.sub(heading, text))


def directive(name: str, argument: str, body: str) -> str | None:
    """Return what a reader sees of a note, tab or listing. None if the directive is unknown."""
    options = found[0] if (found := _OPTIONS.match(body)) else ""
    body, argument = textwrap.dedent(body[len(options) :]).strip("\n"), argument.strip()
    if name in _CODE:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
        return "\n\n".join([*_CAPTION.findall(options), f"{fence}{argument}\n{body}\n{fence}"])
    if name in _TITLED:
        return f"{argument}:\n\n{body}" if argument and body else argument + body
    if name in _LABELS:
        return f"{_LABELS[name]} {argument}".strip() + f"\n{body}".rstrip()
    return "" if name in _UNSEEN else None


def link_labels(text: str) -> str:
    """Return prose with the words of its cross-references, and its links in Markdown's form."""

    def shown(link: re.Match[str]) -> str:
        words = link["code"] or (link["label"] or link["words"]).strip()
        return f"[{words}]({link['address']})" if WEB_LINK.match(link["address"] or "") else words

    return _LINK.sub(shown, text)


def _rst_blocks(text: str) -> str:
    """Directives hold other directives, so each body that is no code is read in the same way."""
    parts, end = [], 0
    for found in _BLOCK.finditer(text):
        name, body = found["name"], found["body"]
        shown = name and directive(name, found["argument"] or "", body)
        shown = shown and (shown if name in _CODE else _rst_blocks(shown))
        block = found[0] if shown is None else textwrap.indent(shown, found["indent"])
        parts += [link_labels(text[end : found.start()]), block]
        end = found.end()
    return "".join([*parts, link_labels(text[end:])])
