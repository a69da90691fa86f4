import copy
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from lovec import FolderRetriever, InputError, ModelLoadError
from lovec.documents import files
from lovec.documents.chunks import CHUNK_CHARACTERS
from lovec.documents.embeddings import Embedder

HANDBOOK = Path(__file__).parent.parent / "examples" / "handbook"
PAGE = "# Billing\n\n## Refunds\n\nThe café refunds in 9 days.\n\n## Cards\n\nWe take Visa.\n"

by_keywords = partial(FolderRetriever, embeddings=None)


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "help").mkdir()
    (tmp_path / "help" / "billing.md").write_text(PAGE)
    return tmp_path


def table(rows):
    return "| Part | Price |\n|---|---|\n" + "\n".join(f"| bolt{n} | {n} |" for n in range(rows))


def test_paraphrases_find_their_section_and_embeddings_are_kept(tmp_path, monkeypatch):
    def only_queries(self, texts, embed=Embedder._embed):
        assert texts == [rows[0]["query"]]
        return embed(self, texts)

    retriever = FolderRetriever(HANDBOOK / "docs", cache=tmp_path)
    rows = [json.loads(line) for line in (HANDBOOK / "searches.jsonl").read_bytes().splitlines()]
    found = [retriever(row["query"]) for row in rows]
    hits = [any(r["words"] in p.text for p in ps) for r, ps in zip(rows, found, strict=True)]
    assert sum(hits) >= 0.9 * len(rows)
    assert all(ps == sorted(ps, key=lambda p: -p.score) for ps in found)
    monkeypatch.setattr(Embedder, "_embed", only_queries)
    assert FolderRetriever(HANDBOOK / "docs", cache=tmp_path)(rows[0]["query"]) == found[0]
    assert retriever(" ") == []


def test_one_sentence_of_a_section_on_other_things_is_found_by_meaning(tmp_path):
    others = "Invoices are sent monthly. Parking costs £4. The lift is serviced in May. " * 3
    (tmp_path / "rules.md").write_text(f"{others}Dogs are welcome.")
    (tmp_path / "zoo.md").write_text("The zoo has many animals.")
    assert FolderRetriever(tmp_path, cache=False)("May I bring my puppy?")[0].name == "rules.md"


def test_meaning_follows_changes_up_to_the_size_limit(docs):
    retriever = FolderRetriever(docs, max_embedded=200, cache=False)
    (docs / "pets.md").write_text("Dogs are welcome in the office.")
    assert retriever("May I bring my puppy?")[0].name == "pets.md"
    (docs / "long.md").write_text("Filler. " * 50)
    assert retriever("May I bring my puppy?") == []
    with pytest.raises(ModelLoadError):
        FolderRetriever(docs, embeddings=docs / "help")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.md", PAGE.encode()),
        ("a.MD", PAGE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.md", PAGE.replace("The ", "The\xa0").replace("funds in", "\xadfunds in").encode()),
        ("a.md", PAGE.replace("The", "\x1b[32mThe").replace("\n", " \t\n").encode()),
        ("a.txt", PAGE.replace("é", "e\u0301").replace("\n", "\r").encode()),
        ("a.md", PAGE.replace("# Billing", "---\ntitle: 'Billing'\ntags: [a]\n---").encode()),
        ("a.md", "Billing\n===\nRefunds\n---\n<!-- x -->\n\nThe café refunds in 9 days.".encode()),
        (
            "a.html",
            b"<title>Site</title><script>refunds()</script><nav>Refunds</nav><header><h1>Billing"
            b"</h1></header><form><h2>Refunds</h2><p>The caf&eacute; refunds in 9 days.</form>",
        ),
    ],
)
def test_a_section_comes_under_its_headings_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    (passage,) = by_keywords(tmp_path)("refunded at the cafe?")
    assert passage.text == "# Billing > Refunds\nThe café refunds in 9 days."
    assert passage.metadata == {"source": name, "heading": "Billing > Refunds"}


def test_a_pdf_has_headings_tables_and_pages(tmp_path):
    with rc_context({"pdf.fonttype": 42}), PdfPages(tmp_path / "trips.pdf") as pdf:
        first, second = Figure((8, 11)), Figure((8, 11))
        first.text(0.1, 0.9, "Travel", size=22)
        first.text(0.1, 0.85, "Hotels", size=16)
        first.text(0.1, 0.8, "You may spend 140 euros a night, and the\nteam books it.", size=11)
        second.text(0.1, 0.9, "Meals", size=16)
        for row, cells in enumerate([("City", "Euros a day"), ("Oslo", "60"), ("New York", "75")]):
            for column, cell in enumerate(cells):
                second.text(0.1 + 0.3 * column, 0.85 - 0.03 * row, cell, size=11)
        pdf.savefig(first)
        pdf.savefig(second)
    retriever = by_keywords(tmp_path)
    (hotels,), (meals,) = retriever("hotel"), retriever("Oslo")
    assert hotels.text.endswith("Hotels\nYou may spend 140 euros a night, and the team books it.")
    assert meals.metadata == {"source": "trips.pdf", "heading": "Travel > Meals", "page": 2}
    assert meals.text.endswith("a day |\n|---|---|\n| Oslo | 60 |\n| New York | 75 |")


def test_long_sections_are_cut_but_tables_and_code_are_not(tmp_path):
    prose = " ".join(f"Rule {n} is about gears." for n in range(100))
    code = "```\n# no heading\n" + "spin()\n" * 150 + "```"
    (tmp_path / "a.md").write_text(f"# Parts\n\n{prose}\n\nPrices:\n\n{table(150)}\n\n{code}")
    retriever = by_keywords(tmp_path, k=50)
    pieces = [p.text.removeprefix("# Parts\n") for p in retriever("gears")]
    assert max(map(len, pieces)) <= CHUNK_CHARACTERS
    assert sum(piece.count("is about gears.") for piece in pieces) == 100
    assert table(150) in retriever("bolt77")[0].text
    assert retriever("spin")[0].text == f"# Parts\n{code}"


def test_each_part_of_a_table_that_fits_no_prompt_has_its_header(tmp_path):
    (tmp_path / "a.md").write_text(table(2000))
    (passage,) = by_keywords(tmp_path)("bolt1777")
    assert passage.text.startswith("| Part | Price |\n|---|---|\n| bolt")
    assert "| bolt1777 | 1777 |" in passage.text


def test_new_changed_and_deleted_files_are_noticed(docs):
    retriever = by_keywords(docs)
    before, file = retriever.fingerprint, docs / "help" / "billing.md"
    times = file.stat()
    file.write_text(PAGE.replace("9", "5"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert ["5 days" in p.text for p in retriever("refund")] == [True]
    assert retriever.fingerprint != before
    (docs / "help" / "new.txt").write_text("No refunds on Sundays.")
    assert {p.name for p in retriever("refund")} == {"help/billing.md", "help/new.txt"}
    file.unlink()
    assert [p.name for p in retriever("refund")] == ["help/new.txt"]
    (docs / "help" / "new.txt").unlink()
    with pytest.raises(InputError, match="no readable"):
        retriever("refund")


def test_a_large_folder_has_its_contents_checked_at_intervals(docs, monkeypatch):
    monkeypatch.setattr(files, "_FILES_ALWAYS_CHECKED", 0)
    monkeypatch.setattr(files, "_SECONDS_BETWEEN_CHECKS", 1e9)
    retriever = by_keywords(docs)
    (docs / "new.md").write_text("Wombats.")
    assert retriever("wombat")
    (docs / "new.md").write_text("Koalas.")
    assert not retriever("koala")
    monkeypatch.setattr(files, "_SECONDS_BETWEEN_CHECKS", 0)
    assert retriever("koala")


def test_unreadable_files_are_named_once_and_hidden_ones_ignored(docs, recwarn):
    bad = {"a.pdf": b"%PDF-1.4 torn", "b.txt": "é".encode("cp1252"), "c.md": b"a\0", "d.docx": b""}
    ignored = dict.fromkeys([".draft.md", "~$d.docx", "._a.pdf", "logo.png"], b"refunds\xff")
    for name, data in (bad | ignored).items():
        (docs / name).write_bytes(data)
    os.mkfifo(docs / "e.md")
    (docs / "f.md").symlink_to("nowhere")
    (docs / "help" / "circle").symlink_to(docs)
    retriever = by_keywords(docs)
    (docs / "copy.md").write_text(PAGE)
    assert len(retriever("refunds")) == 1
    assert list(retriever.skipped) == [*bad, "e.md", "f.md"]
    assert all(n in str(w.message) for n, w in zip(retriever.skipped, recwarn, strict=True))


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("missing", {}, "not a folder"),
        ("help/billing.md", {}, "not a folder"),
        ("empty", {}, "no readable"),
        (".", {"k": 0}, "k must be"),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipped")
def test_bad_arguments_are_refused(docs, path, options, cause):
    (docs / "empty").mkdir()
    (docs / "empty" / "blank.md").write_text("\n")
    with pytest.raises(InputError, match=cause):
        FolderRetriever(docs / path, **options)


def test_queries_have_no_syntax_and_need_no_spaces(docs):
    (docs / "zh.md").write_text("退款需要九天。")
    retriever = by_keywords(docs)
    assert "Visa" in retriever('text:"visa AND (-*')[0].text
    assert retriever("退款要多久")[0].name == "zh.md"
    assert retriever("?") == []


@pytest.mark.filterwarnings("ignore:Skipped")  # A file that is not yet written.
def test_threads_and_copies_share_it_while_files_change(docs):
    retriever = by_keywords(docs)

    def add_and_find(number):
        (docs / f"{number}.md").write_text(f"token{number}")
        return [p.name for p in copy.deepcopy(retriever)(f"token{number}")]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_and_find, range(12))) == [[f"{n}.md"] for n in range(12)]
    assert pickle.loads(pickle.dumps(retriever))("token3")[0].name == "3.md"
