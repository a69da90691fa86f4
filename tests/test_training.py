import pytest
import torch
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, InputError, Settings
from lovec.text.prompts import Prompter
from lovec.training.fixed_text import FixedTextTrainer
from lovec.training.losses import Scores, grpo_loss, supervised_loss
from lovec.training.packing import PrefixTree
from lovec.training.rewards import log_reward
from lovec.training.sft_config import ScoreSFTConfig
from lovec.types.rated import RatedAnswer, read_rated
from tests.helpers import FALSE, ROOT, TRUE, recipe, row, write


@pytest.mark.parametrize("method", ["probe", "scores"])
def test_the_recipe_teaches_scores_resumes_and_overwrites_nothing(
    make_tiny, few_tokens, tmp_path, capsys, method
):
    data = write(tmp_path / "rated.jsonl", [row((TRUE, 9)), row((FALSE, 2))] * 5)
    output = tmp_path / "run"
    model = make_tiny(tokenizer=few_tokens, initializer_range=0.5, tie_word_embeddings=False)
    options = ["--model", model, "--data", data, "--output_dir", output, "--method", method]
    options += ["--lr_scheduler_type", "constant", "--lr_scheduler_kwargs", "{}"]
    options += ["--learning_rate", 0.003, "--lora_from_depth", 0, "--logging_steps", 40]
    recipe("train_sft", *options, "--max_steps", 40)
    with pytest.raises(SystemExit, match="not empty"):
        recipe("train_sft", *options)
    capsys.readouterr()
    recipe("train_sft", *options, "--max_steps", 80, "--resume")
    assert capsys.readouterr().out.count("'loss'") == 1

    lm = ConfidenceLM.from_pretrained(output)
    (true,), (false,) = lm.tag_batch(["Q?"] * 2, [TRUE, FALSE])
    assert true.confidence > 0.65 > 0.45 > false.confidence
    assert "on 10 examples" in (output / "README.md").read_text()


def test_an_unknown_config_key_is_an_error(tmp_path):
    (tmp_path / "c.yaml").write_text("use_cpu: true\nlearnin_rate: 1\n")
    with pytest.raises(SystemExit, match="learnin_rate"):
        recipe("train_sft", "--config", tmp_path / "c.yaml")


def test_training_reads_the_tokens_of_inference_and_never_the_ratings(
    tiny, tokenizer, scripted, tmp_path, monkeypatch
):
    monkeypatch.setattr("random.choice", max)
    rated = RatedAnswer(**row(("Cats purr.", 0), ("So.", None), context="A passage."))
    prompter, model = Prompter(Settings(), tokenizer), AutoModelForCausalLM.from_pretrained(tiny)
    config = ScoreSFTConfig(output_dir=tmp_path, use_cpu=True)
    batch = FixedTextTrainer(model, config, prompter, [rated], None).pack([0])

    lm = scripted(["Cats purr. <confidence> 10 </confidence>"])
    lm.tag("Q?", ["Cats purr.", "So."], context=["A passage."])
    first, second = map(tokenizer.encode, lm.backend.seen)
    assert batch.tree.inputs_for(model)["input_ids"][0].tolist()[: len(second)] == second
    assert (batch.score_places, batch.targets) == ([[len(first) - 1, len(first)]], [0])
    assert not set(batch.score_places[0]) & {place for place, _ in batch.text}


def test_a_later_run_begins_with_the_answers_that_an_earlier_one_left(tmp_path):
    data = str(write(tmp_path / "d.jsonl", [row((TRUE, 9), question=f"{i}?") for i in range(10)]))

    def questions(**fields):
        return [r.question for r in ScoreSFTConfig(data=[data], **fields).training_rows()]

    seen, later = questions(max_answers=6), questions(first_answer=6)
    assert (len(seen), later[4:], len(set(later))) == (6, seen, 10)
    assert questions(first_answer=606) == later


def test_packed_sequences_get_the_logits_that_they_get_alone(tiny):
    model, tree = AutoModelForCausalLM.from_pretrained(tiny), PrefixTree()
    sequences = [[5, 6, 7, 8], [5, 6, 9], [4, 7]]
    places = [tree.add(sequence) for sequence in sequences]
    packed = model(**tree.inputs_for(model)).logits[0]
    assert len(packed) == 7
    for sequence, at in zip(sequences, places, strict=True):
        assert torch.allclose(packed[at], model(torch.tensor([sequence])).logits[0], atol=1e-4)


def test_a_far_score_costs_more_than_a_near_one():
    logprobs = -(torch.arange(11.0) - torch.tensor([[8.0], [6.0], [1.0]])).square()
    figures = [
        supervised_loss(Scores(r[None], torch.tensor([8.0])), 1, smooth=True)
        for r in logprobs.log_softmax(1)
    ]
    for name in ("score_kl", "squared_error"):
        assert figures[0][name] < figures[1][name] < figures[2][name]


def test_grpo_settles_on_the_expected_rating():
    torch.manual_seed(0)
    logits, ratings = torch.zeros(11, requires_grad=True), torch.tensor([10] * 7 + [0] * 3)
    optimizer = torch.optim.Adam([logits], lr=0.05)
    for _ in range(200):
        optimizer.zero_grad()
        scores = Scores(logits.log_softmax(0).expand(10, -1), ratings)
        grpo_loss(scores, log_reward, group_size=256, beta=0)["loss"].backward()
        optimizer.step()
    assert logits.argmax() == 7


def test_the_entropy_bonus_keeps_other_scores_alive():
    logits = torch.tensor([[5.0] + [0.0] * 10], requires_grad=True)
    scores = Scores(logits.log_softmax(1), torch.tensor([0]))
    grpo_loss(scores, lambda *_: 1, group_size=2, entropy_coef=0.1)["loss"].backward()
    assert logits.grad[0, 0] > 0 > logits.grad[0, 1:].max()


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
