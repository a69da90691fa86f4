"""The parts of TRL that we build on and that it does not promise to keep."""

import inspect
import re
from importlib.metadata import version

import pytest
from trl import DPOTrainer, GRPOTrainer
from trl.experimental.orpo import ORPOTrainer
from trl.trainer.utils import use_adapter

from lovec.training.grpo_free import FreeFormGRPOTrainer
from lovec.training.preference import AnswerDPOTrainer, AnswerORPOTrainer
from tests.helpers import ROOT

OVERRIDDEN = {
    "_prepare_dataset": (DPOTrainer, "dataset"),
    "_generate_and_score_completions": (GRPOTrainer, "inputs"),
    "_tokenize_prompts": (GRPOTrainer, "prompts"),
    "_calculate_rewards": (GRPOTrainer, "inputs prompts completions completion_ids_list"),
    "tokenize_row": (ORPOTrainer, "feature model"),
    "concatenated_forward": (ORPOTrainer, "model batch"),
}
OURS = AnswerDPOTrainer, AnswerORPOTrainer, FreeFormGRPOTrainer


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_trl_still_calls_what_we_override(name):
    trainer, arguments = OVERRIDDEN[name]
    taken = list(inspect.signature(getattr(trainer, name)).parameters)[1:]
    assert taken[: len(arguments.split())] == arguments.split()
    assert f"self.{name}" in inspect.getsource(inspect.getmodule(trainer))


def test_trl_still_logs_its_metrics_attribute():
    assert "self._metrics[mode]" in inspect.getsource(GRPOTrainer.log)


def test_use_adapter_takes_an_adapters_name():
    assert list(inspect.signature(use_adapter).parameters) == ["model", "adapter_name"]


def test_no_other_private_method_is_overridden():
    overridden = {
        name for ours in OURS for name in vars(ours) if callable(getattr(ours.__base__, name, None))
    }
    assert overridden - {"__init__"} == set(OVERRIDDEN)


def test_trl_is_pinned_to_the_minor_version_under_test():
    major, minor = map(int, version("trl").split(".")[:2])
    pins = re.findall(r'"trl([^"]*<[^"]*)"', (ROOT / "pyproject.toml").read_text())
    assert pins == [f">={major}.{minor},<{major}.{minor + 1}"]
