import pytest
import torch
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, InputError, Settings
from lovec.probing.packing import PrefixTree
from lovec.probing.reading import read_answers
from lovec.text.candidates import CandidateTree
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORE_ENDINGS, SCORE_PREFIX
from lovec.training.examples import Example, ExampleCollator
from lovec.training.losses import score_losses
from lovec.types.rated import RatedAnswer, read_rated
from tests.helpers import FALSE, ROOT, TRUE, recipe, row, write


def test_the_recipe_teaches_scores_resumes_and_overwrites_nothing(
    make_tiny, few_tokens, tmp_path, capsys
):
    data = write(tmp_path / "rated.jsonl", [row((TRUE, 9)), row((FALSE, 2))] * 5)
    output = tmp_path / "run"
    model = make_tiny(tokenizer=few_tokens, initializer_range=0.5, tie_word_embeddings=False)
    options = ["--model", model, "--data", data, "--output_dir", output]
    options += ["--lr_scheduler_type", "constant", "--lr_scheduler_kwargs", "{}"]
    options += ["--learning_rate", 0.02, "--lora_from_depth", 0, "--logging_steps", 40]
    recipe("train_sft", *options, "--max_steps", 40)
    with pytest.raises(SystemExit, match="not empty"):
        recipe("train_sft", *options)
    capsys.readouterr()
    recipe("train_sft", *options, "--max_steps", 80, "--resume")
    assert capsys.readouterr().out.count("'loss'") == 1

    lm = ConfidenceLM.from_pretrained(output)
    (true,), (false,) = lm.tag_batch(["Q?"] * 2, [TRUE, FALSE])
    assert true.confidence > 0.65 > 0.45 > false.confidence
    assert "10 rated answers" in (output / "README.md").read_text()


def test_an_unknown_config_key_is_an_error(tmp_path):
    (tmp_path / "c.yaml").write_text("use_cpu: true\nlearnin_rate: 1\n")
    with pytest.raises(SystemExit, match="learnin_rate"):
        recipe("train_sft", "--config", tmp_path / "c.yaml")


def test_training_reads_the_tokens_of_inference_and_never_the_ratings(tiny, tokenizer, scripted):
    rated = RatedAnswer(**row(("Cats purr.", 0), ("So.", None), context="A passage."))
    prompter, model = Prompter(Settings(), tokenizer), AutoModelForCausalLM.from_pretrained(tiny)
    (reading,) = read_answers(
        model, prompter, [rated], {"v": model.model.layers[0].self_attn.v_proj}
    )
    scores = CandidateTree.build(tokenizer, "." + SCORE_PREFIX, SCORE_ENDINGS)
    examples = [Example(rated, reading, guesses=[1.0, 1.0], targets=[0.0, None])]
    batch = ExampleCollator(examples, prompter, scores, 1.0, torch.float32)([{"example": 0}])

    lm = scripted(["Cats purr. <confidence> 10 </confidence>"])
    lm.tag("Q?", ["Cats purr.", "So."], context=["A passage."])
    first, second = map(tokenizer.encode, lm.backend.seen)
    assert batch["input_ids"][0].tolist()[: len(second)] == second
    assert batch["logits_to_keep"][batch["score_at"]].tolist() == [[len(first) - 1, len(first)]]
    assert batch["score_targets"].tolist() == [0.0]


def test_packed_sequences_get_the_logits_that_they_get_alone(tiny):
    model, tree = AutoModelForCausalLM.from_pretrained(tiny), PrefixTree()
    sequences = [[5, 6, 7, 8], [5, 6, 9], [4, 7]]
    places = [tree.add(sequence) for sequence in sequences]
    packed = model(**tree.inputs(model.dtype)).logits[0]
    assert len(packed) == 7
    for sequence, at in zip(sequences, places, strict=True):
        assert torch.allclose(packed[at], model(torch.tensor([sequence])).logits[0], atol=1e-4)


def test_a_far_score_costs_more_than_a_near_one():
    logprobs = -(torch.arange(11.0) - torch.tensor([[8.0], [6.0], [1.0]])).square()
    for losses in score_losses(logprobs.log_softmax(dim=1), torch.full((3,), 0.8)):
        assert losses.tolist() == sorted(losses.tolist())


def test_a_ratings_file_saved_on_windows_reads_the_same(tmp_path):
    clean = write(tmp_path / "clean.jsonl", [row((TRUE, 9)), row((FALSE, None))])
    messy = tmp_path / "messy.jsonl"
    messy.write_bytes(clean.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert read_rated([messy], "train") == read_rated([clean], "train")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row((TRUE, 11)), "sentences.0.factuality"),
        (row((TRUE, 9), answer="Other."), "sentences.0.text"),
        (row((TRUE, 9), question=" "), "question"),
        (row((TRUE, 9), format_version=2), "format_version"),
    ],
)
def test_a_bad_row_is_named_by_file_line_and_field(tmp_path, bad, cause):
    with pytest.raises(InputError, match=f"rated.jsonl, line 2: .*{cause}"):
        read_rated([write(tmp_path / "rated.jsonl", [row((TRUE, 9)), bad])], "train")


def test_the_bundled_ratings_open_whole():
    splits = [read_rated([ROOT / "data/answers.jsonl"], s) for s in ("train", "dev", "test")]
    assert list(map(len, splits)) == [1060, 131, 239]
