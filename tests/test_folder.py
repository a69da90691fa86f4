import copy
import json
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertModel, BertTokenizer

from lovec import FolderRetriever, InputError, ModelLoadError
from lovec.documents import folder, reading
from lovec.documents.embeddings import Embedder

HANDBOOK = Path(__file__).parent.parent / "examples" / "handbook"
PAGE = "# Billing\n\n## Refunds\n\nThe café refunds in 9 days.\n\n## Cards\n\nWe take Visa.\n"

by_keywords = partial(FolderRetriever, embeddings=None)


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "help").mkdir()
    (tmp_path / "help" / "billing.md").write_text(PAGE)
    return tmp_path


@pytest.fixture(scope="module")
def handbook():
    return FolderRetriever(HANDBOOK / "docs", cache=False)


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """A random model with a length, a pooling and prefixes of its own."""
    path = tmp_path_factory.mktemp("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", "passage", "dogs", "cats"]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(path)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=9, num_hidden_layers=1, **sizes)).save_pretrained(path)
    model = SentenceTransformer(str(path), prompts={"query": "query ", "document": "passage "})
    model.max_seq_length, model[1].pooling_mode = 6, "max"
    model.save(str(path), create_model_card=False)
    return str(path)


def test_paraphrases_find_their_section(handbook):
    rows = [json.loads(line) for line in (HANDBOOK / "searches.jsonl").read_bytes().splitlines()]
    found = [handbook(row["query"]) for row in rows]
    hits = [any(r["words"] in p.text for p in ps) for r, ps in zip(rows, found, strict=True)]
    assert sum(hits) >= 0.85 * len(rows)
    assert all(ps == sorted(ps, key=lambda p: -p.score) for ps in found)
    assert handbook(" ") == []


@pytest.mark.parametrize(
    "query",
    [
        "Our card got declined. What now?",
        "What happens if our card gets declined?",
        "Unsere Karte wurde abgelehnt. Was nun?",
        "¿Qué pasa si rechazan nuestra tarjeta?",
    ],
)
def test_a_question_finds_its_section_in_any_language(handbook, query):
    heading = "Billing and cancellation > Failed payments"
    assert handbook(query)[0].metadata == {"source": "billing.md", "heading": heading}


@pytest.mark.parametrize("embeddings", [None, folder.EMBEDDING_MODEL])
def test_an_exact_identifier_wins(tmp_path, embeddings):
    faults = ["door", "tank", "filter", "fan", "motor", "hose", "lid", "belt", "plug", "drum"]
    codes = [f"## Error K-214{n}\n\nCheck the {part}." for n, part in enumerate(faults)]
    (tmp_path / "errors.md").write_text("\n\n".join(codes))
    names = ["C", "C++", "C#", "IT", "HR", "US", "UK", "~=", "==", "===", ">=", "->"]
    (tmp_path / "desks.md").write_text(
        "\n\n".join(f"# {n} desk\n\nAsk us about it." for n in names)
    )
    retriever = FolderRetriever(tmp_path, embeddings=embeddings, cache=False)
    for spelling in ("K-214", "K214", "k214"):
        found = [retriever(f"What does error {spelling}{n} mean?")[0] for n in range(10)]
        assert [passage.text.split()[-1] for passage in found] == [f"{part}." for part in faults]
    for name in names[1:]:
        assert retriever(f"Where is the {name} desk?")[0].metadata["heading"] == f"{name} desk"


def test_a_follow_up_takes_its_subject_from_the_earlier_message_unless_it_has_one(handbook):
    def heading(query, earlier=""):
        return handbook(query, earlier=earlier)[0].metadata["heading"]

    card, turn = "Our card got declined and the payment failed.", "Can I export my data?"
    assert heading("What happens next?") != heading(card) == heading("What happens next?", card)
    assert heading(turn, card) == heading(turn) != heading(card)


def test_keywords_of_the_earlier_message_count_for_less(docs):
    found = by_keywords(docs)("And Visa?", earlier="Any refunds?")
    assert [p.metadata["heading"] for p in found] == ["Billing > Cards", "Billing > Refunds"]


def test_a_folder_of_one_passage_is_searched_and_only_its_changes_are_embedded(
    tmp_path, tiny_model, monkeypatch
):
    def encode(model, texts, real=SentenceTransformer.encode_document, **options):
        embedded.extend(texts)
        return real(model, texts, **options)

    embedded = []
    monkeypatch.setattr(SentenceTransformer, "encode_document", encode)
    (tmp_path / "a.md").write_text("Dogs.")
    retriever = FolderRetriever(tmp_path, embeddings=tiny_model, cache=False)
    assert [passage.score for passage in retriever("cats")] == [0]
    (tmp_path / "b.md").write_text("Cats.")
    assert len(retriever("cats")) == len(embedded) == 2


def test_meaning_follows_changes_and_has_no_size_limit(docs):
    (docs / "long.md").write_text("The invoice is due in May.\n\n" * 20_000)
    retriever = FolderRetriever(docs, cache=False)
    (docs / "pets.md").write_text("Dogs are welcome in the office.")
    assert retriever("Can I bring my puppy?")[0].name == "pets.md"
    assert FolderRetriever(docs, max_embedded=200)("Can I bring my puppy?") == []


def test_a_name_that_only_the_file_has_is_found_and_shown(tmp_path):
    for name, days in (("ashby", 30), ("marlowe", 90), ("quill", 14)):
        (tmp_path / f"{name}-contract.txt").write_text(f"The notice period is {days} days.")
    best = FolderRetriever(tmp_path, cache=False)("Notice period in the Marlowe contract?")[0]
    assert best.full_text == "source: marlowe-contract.txt\nThe notice period is 90 days."


def test_a_model_keeps_its_own_length_pooling_and_prefixes(tiny_model):
    text, embedder = "dogs dogs dogs cats cats", Embedder(tiny_model, False, "cpu")
    model = SentenceTransformer(tiny_model)[0]
    for prefix, vector in (
        ("query", embedder.query(text)),
        ("passage", *embedder.documents([text])),
    ):
        tokens = model.tokenizer(f"{prefix} dogs dogs dogs", return_tensors="pt")
        pooled = model.auto_model(**tokens).last_hidden_state[0].amax(0).detach().numpy()
        assert vector == pytest.approx(pooled / np.linalg.norm(pooled), abs=0.005)


def test_a_killed_run_keeps_its_embeddings(docs, tiny_model, monkeypatch):
    def encode(model, texts, real=SentenceTransformer.encode_document, **options):
        sizes.append(len(texts))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return real(model, texts, **options)

    sizes = []
    monkeypatch.setattr(SentenceTransformer, "encode_document", encode)
    (docs / "a.md").write_text("\n".join(f"# Part {n}\nDogs." for n in range(68)))
    with pytest.raises(KeyboardInterrupt):
        FolderRetriever(docs, embeddings=tiny_model)
    first, second = (FolderRetriever(docs, embeddings=tiny_model)("dogs") for _ in range(2))
    assert (sizes, first) == ([64, 6, 6], second)


def test_a_folder_that_is_no_model_is_refused(docs):
    with pytest.raises(ModelLoadError, match="embedding model"):
        FolderRetriever(docs, embeddings=docs / "help")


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


def test_searches_go_on_while_a_change_is_read_and_never_give_stale_text(docs, monkeypatch):
    def slowly(*arguments, read=reading.read_passages):
        started.set()
        assert finish.wait(60)
        return read(*arguments)

    (docs / "old.md").write_text("Refunds take a year.")
    (docs / "parking.md").write_text("Parking is free.")
    retriever, started, finish = by_keywords(docs), threading.Event(), threading.Event()
    monkeypatch.setattr(reading, "read_passages", slowly)
    monkeypatch.setattr(folder, "_SECONDS_TO_WAIT_FOR_AN_UPDATE", 0)
    (docs / "old.md").write_text("Refunds take a day.")
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(retriever, "refund")
        assert started.wait(60)
        second = pool.submit(retriever, "refund")  # It would find the changed file, so it waits.
        assert [passage.name for passage in retriever("parking")] == ["parking.md"]
        assert not wait([second], timeout=0.2).done
        finish.set()
    assert "Refunds take a day." in [passage.text for passage in first.result()]
    assert second.result() == first.result()


def test_unreadable_files_are_named_once_and_hidden_ones_ignored(docs, recwarn):
    bad = {"a.pdf": b"%PDF-1.4 torn", "b.png": b"\x89PNG", "c.md": b"a\0", "d.docx": b""}
    ignored = dict.fromkeys([".draft.md", "~$d.docx", "._a.pdf"], b"refunds\xff")
    for name, data in (bad | ignored).items():
        (docs / name).write_bytes(data)
    os.mkfifo(docs / "e.md")
    (docs / "f.md").symlink_to("nowhere")
    (docs / "help" / "circle").symlink_to(docs)
    retriever = by_keywords(docs)
    (docs / "copy.md").write_text(PAGE)
    assert len(retriever("refunds")) == 1
    assert list(retriever.skipped) == [*bad, "e.md", "f.md"]
    (warning,) = recwarn
    assert all(name in str(warning.message) for name in retriever.skipped)


def test_a_link_out_of_the_folder_is_skipped_and_named_unless_asked_for(docs):
    served = docs / "served"
    served.mkdir()
    (served / "own.md").write_text("Visa is taken.")
    (served / ".private").write_text("Visa number 1234.")
    links = {"file.md": "../help/billing.md", "folder": "../help", "hidden.md": ".private"}
    for name, target in (links | {"inside.md": "own.md", "twice.md": "file.md"}).items():
        (served / name).symlink_to(target)
    (docs / "alias").symlink_to(served)
    with pytest.warns(UserWarning, match="outside the folder"):
        retriever = by_keywords(docs / "alias")
    assert list(retriever.skipped) == [*links, "twice.md"]
    assert [passage.text for passage in retriever("Visa")] == ["Visa is taken."]
    assert len(by_keywords(served, follow_links=True)("Visa")) == 3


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
def test_threads_and_copies_share_it_while_files_change(docs, monkeypatch):
    monkeypatch.setattr(folder, "_SECONDS_TO_WAIT_FOR_AN_UPDATE", 60)
    retriever = by_keywords(docs)

    def add_and_find(number):
        (docs / f"{number}.md").write_text(f"token{number}")
        return [p.name for p in copy.deepcopy(retriever)(f"token{number}")]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_and_find, range(12))) == [[f"{n}.md"] for n in range(12)]
    assert pickle.loads(pickle.dumps(retriever))("token3")[0].name == "3.md"
