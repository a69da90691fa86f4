"""Holding an adapter to its base model on varied answers, and counting what it spoils."""

import json
import runpy

import pytest
import torch
from transformers import AutoModelForCausalLM

from lovec import Settings
from lovec.cache import Cache
from lovec.text.prompts import Prompter
from lovec.training.sft_config import ScoreSFTConfig
from lovec.training.sft_probe import Example, ProbeTaughtTrainer, _families
from lovec.training.teacher import read_lessons
from lovec.training.varied import UnratedAnswer, VariedPrompt, read_prompts
from lovec.types.rated import RatedAnswer
from tests.helpers import FALSE, ROOT, TRUE, read, recipe, row, write

CHECK = runpy.run_path(str(ROOT / "recipes/check_prose.py"))
CHAT = [{"role": r, "content": "Hi."} for r in ("user", "assistant", "user")]
CODE = "```python\nx = 1.\nprint(x)\n```"


@pytest.fixture(scope="module")
def make_batch(tiny, tokenizer, tmp_path_factory):
    prompter, model = Prompter(Settings(), tokenizer), AutoModelForCausalLM.from_pretrained(tiny)

    def run(answer, **options):
        (reading,) = read_lessons(model, prompter, [answer], Cache(False), None)
        example = Example(answer, reading, [0.0] * len(answer.sentences), answer.ratings)
        config = ScoreSFTConfig(output_dir=tmp_path_factory.mktemp("run"), prose_share=0, **options)
        batch = ProbeTaughtTrainer(model, config, prompter, [example]).pack([0])
        return batch.tree.inputs_for(model)["input_ids"][0].tolist(), dict(batch.text)

    return run


@pytest.fixture(scope="module")
def collate(make_batch, tokenizer):
    """Gives the text that the model reads, and its tokens that have no loss for what follows."""
    prompter = Prompter(Settings(), tokenizer)

    def run(answer, **options):
        ids, taught = make_batch(answer, **options)
        first = prompter.count_tokens(prompter.render(answer.question))
        free = [ids[i] for i in range(first, len(ids)) if i not in taught]
        return tokenizer.decode(ids[first:]), tokenizer.decode(free)

    return run


def test_an_unrated_answer_is_held_everywhere_and_has_no_tag_inside_code(collate):
    tag = " <confidence> 0 </confidence>"
    text, free = collate(UnratedAnswer.of(CHAT, f"Try this.\n{CODE}\n\n```sh\nls", cut_off=True))
    assert text == f"Try this.{tag}\n{CODE}{tag}\n\n```sh\nls"
    assert free == "  "  # The two places at which a score is chosen.
    assert collate(UnratedAnswer.of(CHAT, "```sh\nls", cut_off=True)) == ("```sh\nls", "")


def test_a_character_of_several_tokens_is_held_at_each_of_them(collate, tokenizer):
    assert len(tokenizer.encode("鬱", add_special_tokens=False)) > 1
    assert collate(UnratedAnswer.of(CHAT, "Say 鬱 twice.", cut_off=False))[1] == " "


def test_list_numbers_always_have_a_loss(collate):
    items = [("1. Cats purr.", 1), ("2. Pigs fly.", 1), ("3. Owls hunt.", 1)]
    sentences = [{"text": text, "factuality": rating} for text, rating in items]
    answer = RatedAnswer(question="Q?", answer="\n".join(t for t, _ in items), sentences=sentences)
    assert "\n3." in collate(answer)[1]
    free = collate(answer, varied_prompts="any")[1]
    assert not {"\n", "2", "3"} & set(free)
    assert "Owls hunt" in free


def test_layout_is_what_leads_up_to_an_items_first_word(make_batch, tokenizer):
    answer = UnratedAnswer.of(CHAT, "1. Cats purr.\n2. Pigs fly", cut_off=True)
    ids, taught = make_batch(answer, layout_weight=8)
    layout = [ids[place + 1] for place in sorted(taught) if taught[place].weight == 8]
    assert tokenizer.decode(layout) == "1. Cats\n2. P"


def test_layout_weight_scales_the_loss_of_layout_alone(make_tiny, tmp_path):
    data = write(tmp_path / "rated.jsonl", [row((TRUE, 9)), row((FALSE, 2))] * 3)
    flags = ["--config", ROOT / "recipes/configs/sft_layout_cpu.yaml", "--model", make_tiny()]
    flags += ["--data", data, "--varied_prompts", "", "--max_steps", 1, "--logging_steps", 1]
    logs = []
    for weight in (1, 2, 3):
        folder = tmp_path / str(weight)
        recipe("train_sft", *flags, "--layout_weight", weight, "--output_dir", folder)
        state = json.loads((folder / "checkpoint-1/trainer_state.json").read_bytes())
        logs.append(state["log_history"][0])
    one, two, three = (log["text_loss"] for log in logs)
    assert 0 < two - one < one
    assert three - two == pytest.approx(two - one, rel=0.01)
    assert len({log["score_kl"] for log in logs}) == 1


def test_twins_are_held_out_together():
    rows = [RatedAnswer(**row((TRUE, r), question=f"Q{i}?")) for i in range(5) for r in (0, 10)]
    assert _families(rows) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_the_prompts_to_check_on_are_not_trained_on():
    train, test = (read_prompts("data/varied_prompts.jsonl", split) for split in ("train", "test"))
    assert len({str(row.prompt) for row in train + test}) == len(train) + 100
    assert {row.kind for row in train} == {row.kind for row in test}
    lists, dev = (read_prompts("data/layout_prompts.jsonl", split) for split in ("train", "dev"))
    assert len({str(row.prompt) for row in lists + dev + test}) == len(lists + dev + test)


@pytest.mark.parametrize(
    ("kind", "text", "faults"),
    [
        ("code", f"Run:\n{CODE}", []),
        ("code", "Use `git reset`.", []),
        ("code", "Run:\n```bash\n```\nNote: is the confidence level.", ["talks", "loses code"]),
        ("steps", "1. Boil.\n2. Pour.\n   - Slowly.\n3. **Wait**.", []),
        ("steps", "1. Boil.\n2. Pour.\nThree. Wait.", ["loses a list"]),
        ("chat", "1. Boil.\n2. Pour.\n4. Wait.", ["loses a list"]),
        ("table", "| A | B |\n|---|:--:|\n| 1 | 2 |", []),
        ("table", "A is 1 | B is 2", ["loses a table"]),
        ("prose", "It was a dark and stormy night, they said. " * 3, ["loops"]),
        ("language", "你好" * 12, ["loops"]),
    ],
)
def test_faults(kind, text, faults):
    found = CHECK["faults_of"](VariedPrompt(prompt="Q?", kind=kind), text)
    assert [name[: len(start)] for name, start in zip(found, faults, strict=True)] == faults


def test_three_more_faults_than_the_base_model_are_too_many():
    prompts = [VariedPrompt(prompt="Q?", kind="code")] * 4
    table = CHECK["damage_table"](prompts, {"base": [CODE] * 3 + ["No."], "adapter": ["No."] * 4})
    assert "| loses code | 1 | 4 | no |" in table
    assert "| loops | 0 | 0 | yes |" in table


def test_varied_prompts_keep_the_adapter_nearer_its_base(make_tiny, few_tokens, tmp_path, capsys):
    from peft import PeftModel

    base = make_tiny(tokenizer=few_tokens, initializer_range=0.5, tie_word_embeddings=False)
    data = write(tmp_path / "rated.jsonl", [row((TRUE, 9)), row((FALSE, 2))] * 3)
    prompts = write(tmp_path / "prompts.jsonl", [{"prompt": "Write code."}, {"prompt": CHAT}])
    flags = ["--config", ROOT / "recipes/configs/sft_varied_cpu.yaml", "--model", base]
    flags += ["--data", data, "--rated_share", 1, "--varied_tokens", 8]
    flags += ["--max_steps", 20, "--learning_rate", 0.005]
    flags += ["--lr_scheduler_type", "linear", "--lr_scheduler_kwargs", "{}", "--warmup_steps", 0]
    ids = torch.tensor([few_tokens.encode(Prompter(Settings(), few_tokens).render("Write code."))])
    drift = {}
    for name, file in (("held", prompts), ("free", "")):
        recipe("train_sft", *flags, "--varied_prompts", file, "--output_dir", tmp_path / name)
        model = AutoModelForCausalLM.from_pretrained(base)
        written = model.generate(ids, max_new_tokens=8, do_sample=False)
        before = model(written).logits[0, -9:].log_softmax(-1)
        after = PeftModel.from_pretrained(model, tmp_path / name)(written).logits[0, -9:]
        drift[name] = (before.exp() * (before - after.log_softmax(-1))).sum().item()
    assert drift["held"] < drift["free"] / 2

    check = ["--model", tmp_path / "held", "--prompts", prompts, "--split", "train"]
    recipe("check_prose", *check, "--max-new-tokens", 4, "--output", tmp_path / "out.jsonl")
    assert "| Of 2 answers | Base | Adapter |" in capsys.readouterr().out
    assert [r["model"] for r in read(tmp_path / "out.jsonl")] == ["base"] * 2 + ["adapter"] * 2


def test_sft_goes_on_from_an_adapter_with_a_share_of_the_answers(make_tiny, tmp_path):
    from safetensors.torch import load_file

    data = write(tmp_path / "rated.jsonl", [row((TRUE, 9)), row((FALSE, 2))] * 4)
    flags = ["--config", ROOT / "recipes/configs/sft_varied_cpu.yaml", "--data", data]
    flags += ["--varied_prompts", "", "--warmup_steps", 0]
    first, second = tmp_path / "first", tmp_path / "second"
    recipe("train_sft", *flags, "--model", make_tiny(), "--output_dir", first)
    recipe("train_sft", *flags, "--model", first, "--learning_rate", 1e-6, "--output_dir", second)
    before, after = (load_file(run / "adapter_model.safetensors") for run in (first, second))
    assert 0 < max((after[name] - old).abs().max() for name, old in before.items()) < 1e-5
    assert [path.name for path in second.glob("checkpoint-*")] == ["checkpoint-2"]
