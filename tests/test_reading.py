import zipfile
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import pytest
from PIL import Image
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from lovec import FolderRetriever
from lovec.documents.chunks import CHUNK_CHARACTERS
from lovec.documents.reading import read_passages

PAGE = "# Billing\n\n## Refunds\n\nThe café refunds £9.\n"
WEB_PAGE = "<h1>Billing</h1><h2>Refunds</h2><p>The café refunds £9."
BOATS = "| Boat | Deposit | Rate |\n| --- | --- | --- |\n| Canoë |  | 35 |"


@pytest.fixture
def read(tmp_path):
    """The texts of a file's passages. It writes the file first if given its content."""

    def texts(name, data=None):
        if data is not None:
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        passages, problem = read_passages(tmp_path, name)
        assert problem is None
        return [passage.text for passage in passages]

    return texts


def paragraph(text, style="Normal"):
    return Paragraph(text, getSampleStyleSheet()[style])


def table(rows):
    return "| Part | Price |\n|---|---|\n" + "\n".join(f"| bolt{n} | {n} |" for n in range(rows))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.md", PAGE),
        ("a.MD", PAGE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", PAGE.encode("cp1252")),
        ("a.txt", PAGE.encode("utf-16")),
        ("a.md", PAGE.replace("The ", "The\xa0").replace("funds £", "\xadfunds &pound;")),
        ("a.md", PAGE.replace("The", "\x1b[32mThe").replace("\n", " \t\n")),
        ("a.txt", PAGE.replace("é", "e\u0301").replace("\n", "\r")),
        ("a.md", PAGE.replace("# Billing", "---\ntitle: 'Billing'\ntags: [a]\n---")),
        ("a.md", PAGE.replace("# Billing", '+++\ntitle = "Billing"\nprice = 5\n+++')),
        ("a.md", PAGE.replace("The", "<!-- old\n\nprice: 5 -->\n<div class='a'>\nThe") + "</div>"),
        ("a.md", PAGE.replace("café", "[café](../cafe.md)") + "\n[//]: # (old price: 5)"),
        ("a.mdx", f"import Tabs from '@theme/Tabs';\n\n{PAGE}\n{{/* old price: 5 */}}"),
        ("a.md", "Billing\n===\nRefunds\n---\n\nThe café refunds £9."),
        ("a.adoc", "= Billing\n\n== Refunds\n\n// old price: 5\nThe café refunds £9."),
        ("a.html", f"<title>Site</title><script>x()</script><nav>Home</nav><!-- 5 -->{WEB_PAGE}"),
        ("a.html", f'<meta charset="windows-1252">{WEB_PAGE}'.encode("cp1252")),
        ("a.html", WEB_PAGE.replace("é", "e\u0301")),
        ("a.htm", WEB_PAGE.encode("cp1252")),
        ("a.html", WEB_PAGE.encode("utf-16")),
    ],
)
def test_a_section_comes_under_its_headings_however_it_was_saved(read, name, data):
    assert read(name, data) == ["# Billing > Refunds\nThe café refunds £9."]


def test_code_is_kept_to_the_letter(read):
    text = "Write `<!-- a -->`, x[0](y) or 2^3^4:\n\n```\n<div>&amp;</div>\n# no heading\n```"
    assert read("a.md", text) == [text]


def test_restructured_text_has_its_headings(read):
    text = (
        "=====\nGuide\n=====\n\nSetup\n~~~~~\n\n.. old price: 5\n\nRun::\n\n   # a\n\nUse\n~~~\nGo."
    )
    assert read("a.rst", text) == ["# Guide > Setup\nRun::\n\n   # a", "# Guide > Use\nGo."]


SPHINX_RST = """\
.. meta::
   :keywords: old

See :ref:`the setup <setup>`, :file:`a.ini` and `our site <https://example.org>`_.

.. tab:: Windows
   :sync: win

   .. code-block:: shell
      :linenos:

      # Not :ref:`this`
      py -m tool

.. warning:: It is slow.

.. versionadded:: 2.1
"""
SPHINX_MARKDOWN = """\
```{toctree}
old
```
See {ref}`the setup <setup>`, {file}`a.ini` and [our site](https://example.org).

````{tab} Windows
:sync: win

```{code-block} shell
# Not :ref:`this`
py -m tool
```
````

:::{warning} It is slow.
:::

```{versionadded} 2.1
```
"""


@pytest.mark.parametrize(("name", "data"), [("a.rst", SPHINX_RST), ("a.md", SPHINX_MARKDOWN)])
def test_sphinx_directives_read_as_their_page_does(read, name, data):
    assert read(name, data) == [
        "See the setup, `a.ini` and [our site](https://example.org).\n\n"
        "Windows:\n\n```shell\n# Not :ref:`this`\npy -m tool\n```\n\n"
        "Warning: It is slow.\n\nAdded in version 2.1"
    ]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.rst", ".. py:function:: add(a)\n\n   # Adds 10\\ :sup:`5`."),
        ("a.rst", "Write::\n\n   See :ref:`the setup <setup>`.\n\n   .. note:: It is slow."),
        ("a.md", "```{shell-session}\n# install\n$ tool\n```"),
        ("a.md", "~~~\n```{note}\nAn example of a note.\n```\n~~~"),
    ],
)
def test_an_unknown_or_quoted_directive_stays_as_written(read, name, data):
    assert read(name, data) == [data]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.md", "[Call us](tel:+15550100) or [write](httpd.html)."),
        ("a.rst", "`Call us <tel:+15550100>`_ or `write <httpd.html>`_."),
        ("a.html", '<p><a href="tel:+15550100">Call us</a> or <a href="httpd.html">write</a>.'),
    ],
)
def test_only_a_link_that_works_outside_the_folder_keeps_its_address(read, name, data):
    assert read(name, data) == ["[Call us](tel:+15550100) or write."]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.md", "It costs £12¹."),
        ("a.html", '<p>It costs £12<sup><a href="#note">1</a></sup>.'),
        ("a.rtf", r"{\rtf1\ansi It costs \'a312{\super 1}.\par}"),
    ],
)
def test_a_superscript_stays_apart_from_its_figure(read, name, data):
    assert "£12^1" in read(name, data)[0]


@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_merged_cells_and_pictured_ticks_come_under_their_headers(read, name):
    page = (
        "<table><tr><th>Country</th><th>Parcel</th><th>Tracked</th></tr>"
        '<tr><td rowspan="2">Spain</td><td>Small</td><td><img src="a.png" alt="Yes"></td></tr>'
        '<tr><td>Large</td><td><i aria-label="No"></i></td></tr>'
        '<tr><td>Italy</td><td colspan="2">None</td></tr></table>'
    )
    rows = ["| Spain | Small | Yes |", "| Spain | Large | No |", "| Italy | None | None |"]
    assert read(name, page)[0].split("\n")[2:] == rows


def test_folded_answers_and_closed_tabs_are_read(read):
    page = (
        "<details><summary>Refund?</summary>In 9 days.</details>"
        '<div role="tabpanel" hidden>Use brew.</div><div style="display: none">Use apt.</div>'
    )
    assert read("a.html", page) == ["**Refund?**\n\nIn 9 days.\n\nUse brew.\n\nUse apt."]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", "Boat,Deposit,Rate\nCanoë,,35\n"),
        ("a.csv", "Boat;Deposit;Rate\r\nCanoë;;35\r\n;;\r\n".encode("cp1252")),
        ("a.csv", "Price list\n\nBoat,Deposit,Rate\nCanoë,,35".encode("utf-8-sig")),
        ("a.csv", "Boat,Deposit,Rate\nCanoe\u0308,,35"),
        ("a.tsv", "Boat\tDeposit\tRate\nCanoë\t\t35".encode("utf-16")),
    ],
)
def test_a_csv_is_a_table_however_it_was_saved(read, name, data):
    assert [text.removeprefix("Price list\n\n") for text in read(name, data)] == [BOATS]


def test_a_cell_keeps_its_signs(read):
    assert read("a.csv", "Team,Path\nR&D <3!,C:\\a_b")[0].endswith("| R&D <3! | C:\\a_b |")


def test_excel(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Hire"
    for row in (
        ["Prices"],
        [],
        ["Boat", "Deposit", "Rate"],
        ["Canoe\u0308", None, 35],
        [None, 5, 9],
    ):
        book.active.append(row)
    book.active.merge_cells("A4:A5")
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx") == [f"# Hire\nPrices\n\n{BOATS}\n| Canoë | 5 | 9 |"]


def test_word(read, tmp_path):
    document = docx.Document()
    document.add_heading("Hire", 1)
    document.add_paragraph("R&D costs £12").add_run("1").font.superscript = True
    grid = document.add_table(2, 3)
    for number, text in enumerate(["Boat", "Deposit", "Rate", "Canoe\u0308", "", "35"]):
        grid.cell(*divmod(number, 3)).text = text
    document.save(tmp_path / "a.docx")
    assert read("a.docx") == [f"# Hire\nR&D costs £12^1^\n\n{BOATS}"]


def test_powerpoint(tmp_path):
    deck = pptx.Presentation()
    for title in ("Plan", "Budget"):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = title
    for text in ("It costs £1", "2", "1"):
        run = slide.placeholders[1].text_frame.paragraphs[0].add_run()
        run.text, run.font.italic = text, False
    run.font._element.set("baseline", "30000")
    slide.notes_slide.notes_text_frame.text = "Tax is included."
    deck.save(tmp_path / "a.pptx")
    (passage,) = FolderRetriever(tmp_path, embeddings=None)("cost")
    assert passage.text == "# Budget\nIt costs £12^1\n\nTax is included."
    assert passage.metadata == {"source": "a.pptx", "heading": "Budget", "page": 2}


def test_open_document(read, tmp_path):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "text", "style")
    )
    with zipfile.ZipFile(tmp_path / "a.odt", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.text")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:automatic-styles>"
            '<style:style style:name="T1" style:family="text"><style:text-properties '
            'style:text-position="super 58%"/></style:style></office:automatic-styles><office:body>'
            '<office:text><text:h text:outline-level="1">Keys</text:h><text:p>It costs £12'
            '<text:span text:style-name="T1">1</text:span></text:p></office:text></office:body>'
            "</office:document-content>",
        )
    assert read("a.odt") == ["# Keys\nIt costs £12^1"]


def test_mail(read):
    mail = EmailMessage()
    mail["Subject"] = "Lease"
    mail.set_content("The rent is £940.")
    (text,) = read("a.eml", bytes(mail))
    assert "Lease" in text
    assert text.endswith("The rent is £940.")


@pytest.mark.parametrize("align", ["LEFT", "CENTER"])
def test_a_pdf_keeps_its_figures_headings_cells_and_pages(tmp_path, align):
    def rooms(wing, count):
        rows = [(f"{wing}{n}", "" if n == 1 else "3", str(n + 10)) for n in range(count)]
        return Table([("Room", "Floor", "Seats"), *rows], 90, hAlign=align, style=[grid])

    def margins(canvas, document):
        canvas.drawString(70, 810, "Acme handbook")
        canvas.drawString(280, 30, f"Page {document.page}")

    grid = ("GRID", (0, 0), (-1, -1), 0.5, "black")
    keys = (
        "A key to any of these rooms costs £12<super>1</super> and lasts 10<super>5</super> turns."
    )
    story = [paragraph("Rooms", "Title"), paragraph(keys), paragraph("North", "Heading2")]
    story += [rooms("N", 3), paragraph("South", "Heading2"), rooms("S", 35)]
    SimpleDocTemplate(str(tmp_path / "a.pdf")).build(story, margins, margins)
    search = FolderRetriever(tmp_path, embeddings=None)
    assert "costs £12^1 and lasts 10^5 turns." in search("key")[0].text
    (north,), (south,) = search("N1"), search("S34")
    assert north.metadata == {"source": "a.pdf", "heading": "Rooms > North", "page": 1}
    assert "| N1 |  | 11 |" in north.text
    assert south.metadata == {"source": "a.pdf", "heading": "Rooms > South", "page": 2}
    rows = [line for line in south.text.split("\n") if line.startswith("|")]
    assert (rows[0], rows[-1]) == ("| Room | Floor | Seats |", "| S34 | 3 | 44 |")


def test_a_pdf_form_is_read_and_a_scanned_page_is_named(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.drawString(70, 750, "Monthly rent:")
    canvas.acroForm.textfield(name="Text1", value="GBP 940", x=170, y=745, height=18)
    canvas.acroForm.checkbox(name="Pets", checked=True, x=170, y=695)
    canvas.showPage()
    canvas.drawInlineImage(Image.new("L", (60, 80), 200), 0, 0, 600, 800)
    canvas.showPage()
    canvas.showPage()
    canvas.save()
    with pytest.warns(UserWarning, match="page 2 of"):
        search = FolderRetriever(tmp_path, embeddings=None)
    assert list(search.skipped) == ["a.pdf"]
    assert search("rent")[0].text.split() == ["Monthly", "rent:", "GBP", "940"]
    assert search("pets")[0].text == "- Pets: true"


@pytest.mark.parametrize(
    "governed",
    ['=== "Windows"\n\n    ```\n    run.exe\n    ```', "**Not allowed**\n\n- Dogs\n- Cats"],
)
def test_a_label_stays_with_what_it_governs(read, governed):
    for length in range(CHUNK_CHARACTERS - 60, CHUNK_CHARACTERS, 10):
        assert any(governed in text for text in read("a.md", f"{'a' * length}.\n\n{governed}"))


def test_long_sections_are_cut_but_tables_and_code_are_not(read):
    prose = " ".join(f"Rule {n} is about gears." for n in range(100))
    code = "```\n# no heading\n" + "spin()\n" * 150 + "```"
    texts = read("a.md", f"# Parts\n\n{prose}\n\nPrices:\n\n{table(100)}\n\n{code}")
    *pieces, prices, listing = (text.removeprefix("# Parts\n") for text in texts)
    assert all(len(piece) <= CHUNK_CHARACTERS and piece.endswith(".") for piece in pieces)
    assert (" ".join(pieces), prices, listing) == (prose, f"Prices:\n\n{table(100)}", code)


def test_each_part_of_a_long_table_has_its_lead_in_and_header(read):
    start, texts = f"Prices:\n\n{table(0)}", read("a.md", f"Prices:\n\n{table(300)}")
    assert all(text.startswith(start) for text in texts)
    assert table(0) + "\n".join(text.removeprefix(start) for text in texts) == table(300)


def test_a_megabyte_without_spaces_is_cut_and_a_larger_file_is_refused(read, tmp_path):
    assert "".join(read("a.md", "x" * 1_000_000)) == "x" * 1_000_000
    with open(tmp_path / "a.md", "wb") as file:
        file.truncate(20_000_001)
    assert "over 20,000,000 bytes" in read_passages(tmp_path, "a.md")[1]
