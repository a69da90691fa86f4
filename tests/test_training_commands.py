"""`lovec train`, `calibrate` and `reproduce`, run from a folder that is not the checkout."""

import json
import re
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from lovec import ConfidenceLM, InputError, Settings
from lovec.cli import calibrate, evaluate, reproduce, train
from lovec.data.bundled import own_or_bundled
from lovec.training import run
from lovec.training.curves import Curve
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
    config, _ = train.parse(["grpo", "--config", name])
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


def plan_with(**steps):
    plan = yaml.safe_load((ROOT / "recipes/configs/reproduce.yaml").read_text())
    for name, flags in steps.items():
        plan["steps"][name] += f" {flags}"
    Path("plan.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    return ["--config", "plan.yaml", "--output", "out"]


def test_reproduce_runs_the_bundled_plan_and_goes_on_after_a_stop(base, serve, monkeypatch, capsys):
    judge = serve(owner="hosted")
    judge.fault = lambda handler, _: handler.stream(["Rating: 9/10"])
    short = "--max_steps 2 --save_steps 1 --held_out_answers 0"
    free = f"{short} --judge j --judge_url {judge.url} --max_completion_length 3"
    flags = plan_with(
        **dict.fromkeys(("sft", "grpo", "more_sft", "dpo", "orpo"), short), grpo_free=free
    )
    flags += ["--model", base, "--data", "rated.jsonl"]
    write(Path("evidence.jsonl"), [{"entity": r["entity"], "evidence": "E."} for r in ROWS])

    def stop(self, args, state, *_, **__):
        if args.output_dir == "dpo":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run._Checkpoints, "on_save", stop)
        with pytest.raises(KeyboardInterrupt):
            reproduce.main(flags)
    capsys.readouterr()
    tables = []  # Their intervals take longer than all the training.
    monkeypatch.setattr(evaluate, "main", lambda given: tables.append(evaluate.parse(given)[0]))
    reproduce.main([*flags, "--evidence", "evidence.jsonl"])
    trained = re.findall(r"Saved the adapter in (\w+)", capsys.readouterr().out)
    assert trained == ["dpo", "orpo", "grpo_free"]
    measured = {name for table in tables for name in (table.model, *table.compare)}
    assert measured == {path.parent.name for path in Path("out").glob("*/lovec_config.json")}

    with pytest.raises(InputError, match="need --evidence"):
        reproduce.main([*flags, "--only", "grpo_free"])
    write(Path("evidence.jsonl"), [{"entity": r["entity"], "evidence": "Other."} for r in ROWS])
    with pytest.raises(InputError, match="grpo_free has another model, data or plan"):
        reproduce.main([*flags, "--evidence", "evidence.jsonl"])
    with FileLock("out/steps/lock"), pytest.raises(InputError, match="Another run is writing"):
        reproduce.main(flags)
    write(Path("rated.jsonl"), ROWS[1:])
    with pytest.raises(InputError, match="another model, data or plan"):
        reproduce.main(flags)


@pytest.mark.parametrize(("flag", "cause"), [("--betta 1", "betta"), ("--lora_rank 0", "rank")])
def test_a_bad_plan_is_refused_before_any_training(flag, cause):
    with pytest.raises(InputError, match=cause):
        reproduce.main(plan_with(grpo=flag))
    assert not Path("out/sft").exists()


def test_a_steps_config_must_be_found_from_the_output_folder_and_stay_the_same(base):
    config = Path("own.yaml").resolve()
    config.write_text("max_steps: 1\nmethod: scores\nreport_to: none\n")
    plan = {"format_version": 2, "model": base, "data": ["rated.jsonl"]}
    steps = {"a": f"train sft --model $model --config {config}", "b": "train dpo --config own.yaml"}
    Path("plan.yaml").write_text(yaml.safe_dump(plan | {"steps": steps}))
    flags = ["--config", "plan.yaml", "--output", "out"]
    with pytest.raises(InputError, match=r"own\.yaml"):
        reproduce.main(flags)
    assert not Path("out/a").exists()
    reproduce.main([*flags, "--only", "a"])
    config.write_text(config.read_text() + "seed: 1\n")
    with pytest.raises(InputError, match="another model, data or plan"):
        reproduce.main([*flags, "--only", "a"])


def test_a_run_of_release_0_1_is_known_and_its_curve_opens():
    folder = ROOT / "tests/fixtures/run-v1"
    flags = ["grpo", "--output_dir", str(folder), "--resume"]
    assert run.check_folder(train.parse([*flags, "--model", "lovec-360m"])[0])["lora_rank"] == 8
    with pytest.raises(InputError, match="its model is 'lovec-360m'"):
        run.check_folder(train.parse(flags)[0])
    assert Curve.find(folder).model_dump(mode="json") == json.loads(
        (folder / "curve.json").read_text()
    )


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
