"""`lovec train`, `calibrate` and `reproduce`, run from a folder that is not the checkout."""

import re
from pathlib import Path

import pytest
import yaml

from lovec import ConfidenceLM, InputError, Settings
from lovec.cli import calibrate, evaluate, reproduce, train
from lovec.data.bundled import own_or_bundled
from lovec.training import run
from lovec.training.config import parse_config
from lovec.training.grpo import ScoreGRPOConfig
from lovec.training.reproduction import Plan
from tests.helpers import FALSE, ROOT, TRUE, row, write

ROWS = [
    row((text, rating), entity=f"{split}{i}{rating}", question=f"Q{i}?", split=split)
    for split, count in (("train", 3), ("dev", 15), ("test", 3))
    for i in range(count)
    for text, rating in ((TRUE, 9), (FALSE, 2))
]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "rated.jsonl", ROWS)


@pytest.fixture(scope="module")
def base(make_tiny, few_tokens):
    return str(make_tiny(tokenizer=few_tokens))


def test_bundled_configs_and_data_are_found_but_the_users_own_come_first():
    name = "recipes/configs/grpo_free_cpu.yaml"
    config = parse_config(ScoreGRPOConfig, ["--config", name], Path())
    assert (config.mode, config.files) == ("free-form", [str(ROOT / "data/answers.jsonl")])
    Path("data").mkdir()
    Path("data/answers.jsonl").touch()
    assert config.files == ["data/answers.jsonl"]
    assert own_or_bundled("data/typo.jsonl") == "data/typo.jsonl"
    with pytest.raises(InputError, match=r"typo\.yaml"):
        train.main(["dpo", "--config", "typo.yaml"])


def test_any_scorer_is_calibrated_and_saved(base):
    flags = ["--model", base, "--scorer", "token-probability", "--data", "rated.jsonl"]
    calibrate.main([*flags, "--output", "out"])
    settings = ConfidenceLM.from_pretrained("out").settings
    assert (settings.scorer, settings.calibrator(0.01) > 0.05) == ("token-probability", True)
    with pytest.raises(InputError, match="already holds a model"):
        calibrate.main([*flags, "--model", "never/loaded", "--output", "out"])
    calibrate.main(["--model", "out", "--data", "rated.jsonl", "--split", "all", "--output", "out"])
    assert Settings.load("out").calibrator != settings.calibrator


def test_the_bundled_plan_has_an_epoch_of_each_method_at_two_rates():
    plan = Plan.read("recipes/configs/reproduce.yaml")
    assert plan.runs("sft")["sft"]["method"] == "paper"
    for stage in ("dpo", "orpo", "grpo"):
        runs = plan.runs(stage).values()
        assert [(r["model"], r["num_train_epochs"]) for r in runs] == [("sft", 1)] * 2
    assert [len(plan.runs(stage)) for stage in ("grpo_free", "probe_taught")] == [1, 1]


def test_reproduce_goes_on_after_a_stop(base, serve, monkeypatch, capsys):
    judge = serve(owner="hosted")
    judge.fault = lambda handler, _: handler.stream(["Rating: 9/10"])
    plan = yaml.safe_load((ROOT / "recipes/configs/reproduce.yaml").read_text())
    plan["every_run"]["save_steps"], plan["sft"]["instruction"] = 1, ""
    plan["every_run"]["gradient_accumulation_steps"] = 2
    plan["orpo"]["learning_rate"] = plan["grpo"]["learning_rate"] = 1e-3
    plan["dpo"]["learning_rate"] = [1e-3, 1e-2]
    plan["grpo_free"] |= {"judge": "j", "judge_url": judge.url, "max_completion_length": 3}
    plan["grpo_free"] |= {"max_steps": 3, "gradient_accumulation_steps": 2}
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    write(Path("evidence.jsonl"), [{"entity": r["entity"], "evidence": "E."} for r in ROWS])
    flags = ["--config", "plan.yaml", "--model", base, "--data", "rated.jsonl", "--output", "out"]

    def stop(self, args, state, *_, **__):
        if args.output_dir == "dpo-0.01":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run._SaveSettings, "on_save", stop)
        with pytest.raises(KeyboardInterrupt):
            reproduce.main(flags)
    capsys.readouterr()
    tables = []  # Their intervals take longer than all the training.
    monkeypatch.setattr(evaluate, "main", lambda given: tables.append(evaluate.parse(given)))
    reproduce.main([*flags, "--evidence", "evidence.jsonl"])
    trained = re.findall(r"^Training (\S+)$", capsys.readouterr().out, re.MULTILINE)

    choices = Path("out/choices.md").read_text()
    (_, best, chosen), (_, _, other) = sorted(
        (float(error), name, said)
        for name, error, said in re.findall(r"\| (dpo\S+) \| (\S+) \| (\w+)", choices)
    )
    assert (chosen, other, "of the rollouts finished" in choices) == ("yes", "no", True)
    (table,) = tables
    assert trained == ["dpo-0.01", best, "probe_taught", "grpo_free"]
    assert (table.model, table.split) == ("sft", "test")
    assert table.compare == ["grpo", "orpo", *trained[1:]]
    finished = [path.parent.name for path in Path("out").glob("dpo*/lovec_config.json")]
    assert finished == [best]
    assert table.methods == ["lovec", "vanilla", "luq", "probe"]
    with pytest.raises(InputError, match="trained with other evidence"):
        reproduce.main([*flags, "--evidence", str(Path("evidence.jsonl").rename("other.jsonl"))])
    write(Path("rated.jsonl"), ROWS[1:])
    with pytest.raises(InputError, match="another model, data or plan"):
        reproduce.main(flags)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"betta": 1}, "Bad plan for grpo.*betta"), ({"mode": "x"}, "mode must be")],
)
def test_a_bad_plan_is_refused_before_any_training(change, cause):
    plan = yaml.safe_load((ROOT / "recipes/configs/reproduce.yaml").read_text())
    plan["grpo"] |= change
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    with pytest.raises(InputError, match=cause):
        reproduce.main(["--config", "plan.yaml", "--output", "out"])
    assert not Path("out/sft").exists()


def test_reproduce_leaves_another_folder_alone():
    with pytest.raises(InputError, match="holds other files"):
        reproduce.main(["--output", "."])
    assert [path.name for path in Path().iterdir()] == ["rated.jsonl"]


def test_the_paper_size_commands_give_the_judge_a_gpu_of_its_own():
    section = (ROOT / "docs/training.md").read_text().partition("### At the paper's size")[2]
    judge, *others = section.split("```")[1].replace("\\\n", "").splitlines()[1:]
    own, *theirs = (
        set(re.match(r"CUDA_VISIBLE_DEVICES=(\S+)", command)[1].split(","))
        for command in (judge, *others)
    )
    assert ("vllm serve" in judge, [own & gpus for gpus in theirs]) == (True, [set()] * 3)
