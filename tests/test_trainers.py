"""DPO, ORPO and GRPO really train a tiny model, from an SFT adapter that is unsure of all."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from trl import GRPOTrainer

from lovec import ConfidenceLM, Settings
from lovec.data.questions import ENTITY_QUESTION, Question
from lovec.judges import Case
from lovec.text.tags import format_tag
from lovec.training.grpo_free import FreeFormGRPOTrainer, mix_subjects
from lovec.training.rewards import quadratic_reward
from tests.helpers import FALSE, ROOT, TRUE, recipe, row, write

CATS = ENTITY_QUESTION.format(entity="Cats")
RATED = [row((TRUE, 9)), row((FALSE, 2))] * 12
STEADY = ["--lr_scheduler_type", "constant", "--lr_scheduler_kwargs", "{}"]
FREE_FORM = ["--config", ROOT / "recipes/configs/grpo_free_cpu.yaml", "--dataset", "questions"]


@pytest.fixture(scope="module")
def base(make_tiny, few_tokens):
    return make_tiny(tokenizer=few_tokens, initializer_range=0.5, tie_word_embeddings=False)


@pytest.fixture(scope="module")
def sft(base, tmp_path_factory):
    """Gives TRUE any odd score and FALSE any even one. Asked CATS, it writes TRUE with 2 or 9."""
    folder = tmp_path_factory.mktemp("sft")
    rows = [row((TRUE if score % 2 else FALSE, score)) for score in range(1, 11)]
    rows += [row((TRUE, s), question=CATS) for s in (2, 9)]
    options = ["--model", base, "--data", write(folder / "rated.jsonl", rows), "--method", "paper"]
    options += [
        "--learning_rate",
        0.02,
        "--adam_beta2",
        0.9,
        "--per_device_train_batch_size",
        12,
        "--max_steps",
        60,
    ]
    options += ["--lr_scheduler_type", "linear", "--lr_scheduler_kwargs", "{}", "--warmup_steps", 0]
    recipe("train_sft", *options, "--output_dir", folder / "run")
    return folder / "run"


@pytest.fixture
def options(sft, tmp_path):
    data = write(tmp_path / "rated.jsonl", RATED)
    return ["--model", sft, "--data", data, "--output_dir", tmp_path / "run", *STEADY]


@pytest.fixture
def judge(serve):
    """A chat API that rates TRUE 9 and all else 2."""
    server = serve(owner="hosted")
    server.fault = lambda h, body: h.stream([f"Rating: {9 if TRUE in body['text'] else 2}/10"])
    return server


def confidences(folder):
    answers = ConfidenceLM.from_pretrained(folder).tag_batch(["Q?"] * 2, [TRUE, FALSE])
    return [answer[0].confidence for answer in answers]


def assert_learned(sft, folder):
    (true_before, false_before), (true, false) = confidences(sft), confidences(folder)
    assert true > true_before + 0.1
    assert false < false_before - 0.1


def weights(folder):
    return torch.cat(
        [w.flatten() for w in load_file(folder / "adapter_model.safetensors").values()]
    )


@pytest.mark.parametrize(
    ("method", "flags", "measure"),
    [
        ("dpo", ["--per_device_train_batch_size", 8, "--beta", 1], "margin"),
        ("orpo", ["--per_device_train_batch_size", 4], "margin"),
        ("dpo", ["--per_device_train_batch_size", 8, "--beta", 1, "--pairs", "scores"], "margin"),
        ("orpo", ["--per_device_train_batch_size", 4, "--pairs", "scores"], "margin"),
        ("grpo", ["--reward", "paper", "--beta", 0.01], "reward"),
    ],
)
def test_training_moves_scores_toward_the_ratings(sft, options, tmp_path, method, flags, measure):
    recipe(f"train_{method}", *options, *flags, "--learning_rate", 0.002, "--max_steps", 12)
    folder = tmp_path / "run"
    assert_learned(sft, folder)
    assert f"{method.upper()}" in (folder / "README.md").read_text()
    assert json.loads((folder / "curve.json").read_text())["measure"] == measure
    assert not (folder / "ref").exists()
    assert Settings.load(folder / "checkpoint-10").trained


def test_grpo_logs_reward_and_kl_and_ends_with_what_changed(sft, options, tmp_path, capsys):
    dev = [
        row(rated, question="Q?", entity=rated[0], split="dev") for rated in ((TRUE, 9), (FALSE, 2))
    ]
    data = write(tmp_path / "with_dev.jsonl", RATED + dev)
    recipe("train_grpo", *options, "--data", data, "--learning_rate", 0.002, "--max_steps", 12)
    folder, printed = tmp_path / "run", capsys.readouterr().out
    assert_learned(sft, folder)
    assert [float(kl) > 0 for kl in re.findall(r"'reward'.*'kl': '(.*?)'", printed)] == [True] * 3
    line = re.search(r"\| Brier, confidence \| (\S+) .*? \| (\S+) .*? \| (\S+)", printed)
    before, after, change = map(float, line.groups())
    true, false = confidences(folder)
    assert after == pytest.approx(((true - 0.9) ** 2 + (false - 0.2) ** 2) / 2, abs=1e-3)
    assert change == pytest.approx(after - before, abs=2e-3)
    assert line[0] in (folder / "before_after.md").read_text()
    assert (folder / "reliability.png").read_bytes().startswith(b"\x89PNG")
    names = {"ConfidenceLM": ConfidenceLM}
    exec(printed.splitlines()[-1].strip(), names)
    assert names["lm"].tag("Q?", TRUE)[0].confidence == pytest.approx(true)


def test_a_paused_run_goes_on(options, tmp_path):
    flags = [*options, "--max_steps", 4]
    recipe("train_grpo", *flags, "--pause_at", 0.5)
    assert [path.parent.name for path in tmp_path.glob("run/**/lovec_config.json")] == [
        "checkpoint-2"
    ]
    recipe("train_grpo", *flags, "--resume")
    assert "4 steps" in (tmp_path / "run/README.md").read_text()


def test_rollouts_come_from_the_adapter_and_not_from_rounded_weights(options, judge, tmp_path):
    weight = torch.full((8,), 0.1, dtype=torch.bfloat16)
    assert (weight + torch.full((8,), 1e-4)).bfloat16().equal(weight)  # As TRL merges for vLLM.
    with pytest.raises(SystemExit, match="would not be the policy's"):
        recipe("train_grpo", *free_form(options, judge, tmp_path), "--use_vllm")


def free_form(options, judge, tmp_path):
    data = write(tmp_path / "q.jsonl", [{"question": CATS, "evidence": "E.", "split": "train"}] * 4)
    judging = ["--judge", "j", "--judge_url", judge.url, "--max_completion_length", 14]
    return [*FREE_FORM, *options, "--data", data, *judging, "--temperature", 1]


@pytest.mark.parametrize("mode", ["fixed", "free-form"])
def test_weights_for_another_number_of_rewards_are_refused(options, mode):
    with pytest.raises(SystemExit, match="reward_weights"):
        recipe("train_grpo", *options, "--mode", mode, "--reward_weights", 1, 2)


def test_free_form_grpo_learns_from_a_judge_and_warns_of_collapse(
    sft, options, judge, tmp_path, caplog
):
    flags = ["--num_generations", 16, "--per_device_train_batch_size", 16, "--max_steps", 10]
    recipe("train_grpo", *free_form(options, judge, tmp_path), *flags, "--learning_rate", 0.002)
    before, after = (
        ConfidenceLM.from_pretrained(folder).generate(CATS)[0] for folder in (sft, tmp_path / "run")
    )
    assert after.text == TRUE
    assert after.confidence > before.confidence + 0.1
    assert "The scores of step 1 are" not in caplog.text

    greedy = ["--temperature", 0.01, "--max_steps", 1, "--output_dir", tmp_path / "same"]
    recipe("train_grpo", *free_form(options, judge, tmp_path), *greedy)
    assert "The scores of step 1 are nearly all" in caplog.text


def test_each_score_is_credited_with_its_own_sentence(tokenizer, monkeypatch):
    texts = [f"{TRUE}{format_tag(s)} {FALSE}{format_tag(s)}" for s in (9, 2)]
    ids = torch.tensor([tokenizer.encode(text) for text in texts])
    batch = {"completion_ids": ids, "advantages": torch.tensor([1.0, -1.0])}
    monkeypatch.setattr(GRPOTrainer, "_generate_and_score_completions", lambda *_: batch)
    trainer = object.__new__(FreeFormGRPOTrainer)
    trainer.args = SimpleNamespace(text_weight=0, scale_rewards="none", num_generations=2)
    trainer.judge = SimpleNamespace(rate_batch=lambda _: [[9, 2]] * 2)
    trainer.rate_batch([Case([TRUE, FALSE])] * 2)
    trainer.processing_class, trainer.rule = tokenizer, quadratic_reward
    trainer._metrics = {"train": {"score_spread": []}}

    advantages = trainer._generate_and_score_completions([])["advantages"]
    digits = torch.tensor([[tokenizer.decode(t).isdigit() for t in some] for some in ids.tolist()])
    assert advantages[digits].tolist() == pytest.approx([0.245, -0.245, -0.245, 0.245])
    assert not advantages[~(digits | digits.roll(1, dims=1))].any()
    assert trainer._metrics["train"]["score_spread"] == [3.5]


def test_each_batch_has_a_familiar_and_an_obscure_subject():
    questions = [Question(entity=f"E{i}", evidence="x" * (1 + i)) for i in range(20)]
    lengths = [len(question.evidence) for question in mix_subjects(questions, seed=0)]
    assert sorted(lengths) == list(range(1, 21))
    assert min(lengths[::2]) > max(lengths[1::2])


def test_a_judge_that_is_down_stops_the_run_and_it_resumes(options, judge, tmp_path, caplog):
    flags = [*free_form(options, judge, tmp_path), "--save_steps", 1]
    recipe("train_grpo", *flags, "--max_steps", 1, "--max_completion_length", 2)
    assert "All rollouts of step 1 were truncated" in caplog.text
    rate, judge.fault = judge.fault, lambda handler, body: handler.refuse(503)
    flags += ["--max_steps", 2, "--resume"]
    with pytest.raises(SystemExit, match=r"server at .* failed"):
        recipe("train_grpo", *flags, "--cache", tmp_path / "empty")
    assert [path.name for path in tmp_path.glob("run/checkpoint-*")] == ["checkpoint-1"]
    judge.fault = rate
    recipe("train_grpo", *flags)
    assert (tmp_path / "run/checkpoint-2").exists()


def test_a_killed_run_resumes_to_the_same_weights(options, tmp_path):
    flags = [*options, "--learning_rate", 0.002, "--max_steps", 12, "--save_steps", 2]
    command = [sys.executable, ROOT / "recipes/train_dpo.py", *flags]
    with subprocess.Popen(list(map(str, command))) as process:
        while process.poll() is None and not list(tmp_path.glob("run/checkpoint-[4-8]")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    (tmp_path / "run/checkpoint-10").mkdir()
    (tmp_path / "run/checkpoint-10/trainer_state.json").write_text('{"global_st')

    recipe("train_dpo", *flags, "--resume")
    recipe("train_dpo", *flags, "--output_dir", tmp_path / "whole")
    assert torch.allclose(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=2e-3)
    points = json.loads((tmp_path / "run/curve.json").read_text())["points"]
    assert [step for step, _ in points] == list(range(1, 13))


def test_two_processes_train(sft, options, tmp_path, unused_tcp_port):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    launch += ["--num_processes", 2, "--main_process_ip", "127.0.0.1"]
    launch += ["--main_process_port", unused_tcp_port, ROOT / "recipes/train_grpo.py"]
    flags = [*options, "--learning_rate", 0.002, "--max_steps", 12]
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    subprocess.run(list(map(str, launch + flags)), check=True, env=env, timeout=300)
    assert (tmp_path / "run/checkpoint-10/rng_state_1.pth").exists()
    assert_learned(sft, tmp_path / "run")


@pytest.mark.parametrize(
    "config", sorted(ROOT.glob("recipes/configs/paper/*.yaml")), ids=lambda path: path.stem
)
def test_the_papers_configs_run_a_step(
    config, make_tiny, few_tokens, sft, options, judge, tmp_path
):
    method = config.stem.partition("_")[0]
    flags = ["--config", config, *options, "--use_cpu", "--bf16", "false", "--max_steps", 1]
    flags += ["--gradient_accumulation_steps", 1, "--warmup_steps", 0, "--learning_rate", 0.01]
    if method == "sft":
        flags += ["--model", make_tiny("gemma2" if "gemma" in config.stem else "llama", few_tokens)]
    if method == "grpo":
        pages = [{"text": "E.", "status_code": 200}]
        data = write(tmp_path / "wild.jsonl", [{"entity": "Cats", "info": pages}] * 10)
        flags += ["--data", data, "--judge_url", judge.url]
        flags += ["--max_completion_length", 14]
    recipe(f"train_{method}", *flags)
    trained = weights(tmp_path / "run")
    assert trained.isfinite().all()
    if method == "sft":  # The second matrix of each new LoRA pair starts at zero.
        adapter = load_file(tmp_path / "run/adapter_model.safetensors")
        assert all(weight.any() for name, weight in adapter.items() if "lora_B" in name)
    else:
        assert not trained.equal(weights(sft))
    assert len(confidences(tmp_path / "run")) == 2


def test_a_merged_model_scores_as_its_adapter_and_trains_on(sft, options, tmp_path):
    recipe("merge", "--model", sft, "--output", tmp_path / "merged")
    assert confidences(tmp_path / "merged") == pytest.approx(confidences(sft), abs=1e-4)
    assert "merged into" in (tmp_path / "merged/README.md").read_text()
    with pytest.raises(SystemExit, match="not an empty folder"):
        recipe("merge", "--model", sft, "--output", tmp_path / "merged")
    flags = ["--model", tmp_path / "merged", "--learning_rate", 0.005, "--max_steps", 12]
    recipe("train_grpo", *options, *flags)
    assert_learned(sft, tmp_path / "run")


def test_no_run_overwrites_another(sft, options):
    before = weights(sft)
    with pytest.raises(SystemExit, match="not empty"):
        recipe("train_dpo", *options, "--output_dir", sft)
    with pytest.raises(SystemExit, match="another run: its method is 'SFT"):
        recipe("train_dpo", *options, "--output_dir", sft, "--resume")
    assert weights(sft).equal(before)


@pytest.mark.parametrize("method", ["dpo", "orpo", "grpo"])
def test_bad_input_is_refused_before_a_model_loads(method, options, tmp_path, monkeypatch):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    bad = write(tmp_path / "bad.jsonl", [RATED[0], row((TRUE, 11))])
    with pytest.raises(SystemExit, match=r"bad.jsonl, line 2: sentences.0.factuality"):
        recipe(f"train_{method}", *options, "--data", bad)
    with pytest.raises(SystemExit, match="longer than max_length=9"):
        recipe(f"train_{method}", *options, "--max_length", 9)
    (tmp_path / "c.yaml").write_text("use_cpu: true\nbetta: 1\n")
    with pytest.raises(SystemExit, match="betta"):
        recipe(f"train_{method}", f"--config={tmp_path / 'c.yaml'}")


def test_rows_that_are_left_out_are_counted(options, tmp_path, caplog):
    odd = [row(("Long. " * 99 + "So.", 5)), row(("A <confidence> 9", 5)), row(("Hi.", None))]
    data = write(tmp_path / "odd.jsonl", RATED + odd)
    recipe("train_dpo", *options, "--data", data, "--max_length", 99, "--max_steps", 1)
    for fault in ("are longer than max_length=99", "hold tags", "have no rated sentence"):
        assert f"1 answers {fault}" in caplog.text
