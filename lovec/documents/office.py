"""Rewriting the parts of an office file that xberg would misread."""

import html
import io
import re
import unicodedata
from zipfile import ZipFile

_ZIPPED = {".docx", ".xlsx", ".xlsm", ".pptx", ".odt", ".ods", ".odp", ".epub"}
_MOST_UNPACKED = 200_000_000
_NUMBERED = re.compile(r"&#(?:[1-9]\d{2,5}|x0*[1-9a-f][\da-f]{2,4});", re.IGNORECASE)
_IN_A_RUN = rb"(?s:(?!<a:t>|</a:r>|<a:rPr).)*"
_RAISED_RUN = rb'<a:rPr [^<>]*baseline="[1-9]%s<a:t>' % _IN_A_RUN
_RAISED_STYLE = re.compile(
    rb'style:name="([^"]+)"[^<>]*>\s*<style:text-properties [^<>]*text-position="(?:super|[1-9])'
)
_RUN_BREAK = re.compile(rb"</a:t></a:r><a:r>(?:<a:rPr%s)?<a:t>" % _IN_A_RUN)
"""Between two runs of a slide's text, where xberg would put a space, even inside a figure."""


def prepare(data: bytes, suffix: str) -> bytes:
    """Return the file with `^` before its superscripts, and notes numbered like their slides."""
    if suffix == ".rtf":
        return re.sub(rb"\\super\b(?:\s*\\[a-z]+-?\d*)* ?", rb"\g<0>^", data)
    if suffix not in _ZIPPED:
        return data
    with ZipFile(io.BytesIO(data)) as old, ZipFile(prepared := io.BytesIO(), "w") as new:
        if sum(entry.file_size for entry in old.filelist) > max(_MOST_UNPACKED, 5 * len(data)):
            raise ValueError(f"it unpacks to over {_MOST_UNPACKED:,} bytes. Split it.")
        for name in old.namelist():
            part = old.read(name)
            if name.endswith((".xml", "html")):
                styles = b"|".join(map(re.escape, _RAISED_STYLE.findall(part)))
                raised = _RAISED_RUN + rb'|<text:span text:style-name="(?:%s)">' % styles
                part = _RUN_BREAK.sub(b"", re.sub(raised, rb"\g<0>^", composed(part)))
            if notes := re.match(r"ppt/notesSlides/(?:_rels/)?(notesSlide\d+\.xml)", name):
                links = old.read(f"ppt/notesSlides/_rels/{notes[1]}.rels").decode()
                slide = "".join(re.findall(r"slides/slide(\d+)\.xml", links)[:1])
                name = name.replace(notes[1], f"notesSlide{slide}.xml")
            new.writestr(name, part)
    return prepared.getvalue()


def composed(markup: bytes) -> bytes:
    """Return UTF-8 in which each accented letter is one character.

    If an accent is a character of its own, xberg drops all of the file's headings and tables.
    """
    text = _NUMBERED.sub(
        lambda found: html.unescape(found[0]), markup.decode(errors="surrogateescape")
    )
    return unicodedata.normalize("NFC", text).encode(errors="surrogateescape")
