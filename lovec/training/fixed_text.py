"""Training on fixed, rated text, where the model chooses only the scores.

One forward pass gives the probabilities of the 11 scores after every sentence. SFT, GRPO, DPO and
ORPO are then losses on those probabilities: see `losses.py`.
"""

import math
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from peft.helpers import disable_input_dtype_casting
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer
from trl.trainer.utils import use_adapter

from lovec.text.candidates import CandidateTree
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORE_ENDINGS, SCORE_PREFIX, SCORES
from lovec.training.losses import Figures, Scores, score_logprobs, text_divergence
from lovec.training.packing import PrefixTree
from lovec.training.pairs import TaggedAnswer, end_of_turn, tag_answer
from lovec.types.rated import RatedAnswer

_REFERENCE = "ref"


class NextToken(NamedTuple):
    """What should follow a token: some likely tokens, and their log-probabilities.

    Attributes:
        stands_for: How many tokens this one counts as, where only a sample of them is taken.
        weight: The factor on its loss.
    """

    ids: torch.Tensor
    logprobs: torch.Tensor
    stands_for: float = 1.0
    weight: float = 1.0


class Batch(NamedTuple):
    """Answers packed into one row, and what their places in it should predict.

    Attributes:
        score_places: For each rated sentence, the places at which its score is chosen.
        targets: For each rated sentence, the score to learn.
    """

    tree: PrefixTree
    score_places: list[list[int]]
    targets: list[float]
    text: list[tuple[int, NextToken]]


class FixedTextTrainer(Trainer):
    """Trains the scores by `loss`, and the answer's other tokens by cross-entropy.

    Args:
        loss: What the method minimises.
        answers_per_batch: By default, `args.per_device_train_batch_size`.
        reference: Whether `loss` also gets the scores of the adapter as it is now. If `args.beta`
            is 0, it gets them only in the steps that are logged.
    """

    args: Any

    def __init__(
        self,
        model: Any,
        args: Any,
        prompter: Prompter,
        rows: Sequence[RatedAnswer],
        loss: Callable[[Scores], Figures],
        *,
        answers_per_batch: int | None = None,
        reference: bool = False,
    ) -> None:
        if reference:
            model.add_adapter(_REFERENCE, model.peft_config["default"])
            weights = model.state_dict()
            for name in (name for name in weights if ".default." in name):
                weights[name.replace(".default.", f".{_REFERENCE}.")].copy_(weights[name])
        args.remove_unused_columns = False
        super().__init__(model, args, train_dataset=[{"row": i} for i in range(len(rows))])
        self._train_batch_size = answers_per_batch or args.per_device_train_batch_size
        self.model_accepts_loss_kwargs = False  # The loss is a mean: let Trainer scale it.
        self.prompter, self.rows, self.loss, self.has_reference = prompter, rows, loss, reference
        tokenizer: Any = prompter.tokenizer
        self.scores = CandidateTree.build(tokenizer, "." + SCORE_PREFIX, SCORE_ENDINGS)
        # Some tokenizers join the space to the digit, so that the choice comes before it.
        space_is_apart = tokenizer.decode(list(self.scores.prompt)).endswith(" ")
        self._to_score = len(SCORE_PREFIX if space_is_apart else SCORE_PREFIX.rstrip())
        self._figures: dict[str, list[float]] = defaultdict(list)

    def scores_for(self, index: int) -> tuple[list[int], Sequence[float | None]]:
        """Return the scores to write in an answer's tags, and the scores to learn.

        Those written are random. A model that sees true earlier scores learns to copy them, and
        has none at inference.
        """
        row = self.rows[index]
        return [random.choice(SCORES) for _ in row.sentences], row.ratings

    def prose_targets(self, index: int, answer: TaggedAnswer) -> dict[int, NextToken]:
        """Return what should follow some tokens of the prose, by their index.

        Each costs a row of logits, so only a `prose_share` is taken, and the end of each tag.
        """
        cut_off = self.rows[index].complete is False  # It must not teach the model to end its turn.
        following = [*answer.ids[1:], end_of_turn(self.prompter)]
        prose = range(bisect_right(answer.ends, 0) - 1, len(following) - cut_off)
        share, tag_ends = self.args.prose_share, {end for _, end in answer.tags}
        counts = {i: 1 / share for i in prose if random.random() < share}
        counts |= {i: 1 for i in prose if answer.ends[i] in tag_ends}
        return {i: _certain(following[i], count) for i, count in counts.items()}

    def pack(self, indices: Sequence[int]) -> Batch:
        """Tag some of the answers, and pack them into one row."""
        batch, forks = Batch(PrefixTree(), [], [], []), self.scores.forks
        for index in indices:
            written, targets = self.scores_for(index)
            answer = tag_answer(self.prompter, self.rows[index], written)
            ids, ends = answer.ids, answer.ends
            places, wanted = batch.tree.add(ids), self.prose_targets(index, answer)
            for (start, end), target in zip(answer.tags, targets, strict=True):
                first, fork, last = (
                    bisect_right(ends, at) - 1 for at in (start, start + self._to_score, end)
                )
                for i in range(first, last):
                    wanted[i] = _certain(ids[i + 1])
                    if i >= fork and tuple(ids[fork + 1 : i + 1]) in forks:
                        del wanted[i]  # The score is chosen here.
                if target is not None:
                    batch.score_places.append(batch.tree.add_forks(forks, after=places[fork]))
                    batch.targets.append(target)
            batch.text.extend((places[i], token) for i, token in wanted.items())
        return batch

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """Return the method's loss, plus `text_weight` times that of the other tokens."""
        policy, device = self.accelerator.unwrap_model(model), self.accelerator.device
        batch, reference = self.pack(inputs["row"].tolist()), None
        tensors = batch.tree.inputs_for(policy)
        forks = torch.tensor(batch.score_places).long().view(-1, len(self.scores.forks))

        def read(reader: Any, more: Sequence[int] = ()) -> tuple[torch.Tensor, torch.Tensor]:
            places = [*forks.flatten().tolist(), *more]
            kept = torch.tensor(places, device=device)
            with disable_input_dtype_casting(policy):  # Autocast does it, at half the cost.
                logits = reader(**tensors, logits_to_keep=kept, use_cache=False).logits[0]
            at_forks, rest = logits.float().log_softmax(-1).split([forks.numel(), len(more)])
            return score_logprobs(at_forks.unflatten(0, forks.shape), self.scores), rest

        is_logged = (self.state.global_step + 1) % max(1, self.state.logging_steps) == 0
        if self.has_reference and (self.args.beta or is_logged):
            with torch.no_grad(), use_adapter(policy, _REFERENCE):
                reference = read(policy)[0]
        text_places, wanted = zip(*batch.text, strict=True)
        logprobs, following = read(model, text_places)
        figures = self.loss(Scores(logprobs, torch.tensor(batch.targets).to(device), reference))
        loss, figures["text_loss"] = figures.pop("loss"), _text_loss(following, wanted)
        for name, value in figures.items():
            self._figures[name].append(self.accelerator.gather(value.detach()).mean().item())
        return loss + float(self.args.text_weight) * figures["text_loss"]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log as `Trainer` does, with the mean of each figure since the last call."""
        means = {name: fmean(self._figures.pop(name)) for name in list(self._figures)}
        super().log(logs | means, start_time)


def _certain(token: int, count: float = 1.0) -> NextToken:
    return NextToken(torch.tensor([token]), torch.zeros(1), count)


def _text_loss(logprobs: torch.Tensor, wanted: Sequence[NextToken]) -> torch.Tensor:
    ids, top, counts, weights = zip(*wanted, strict=True)
    losses = text_divergence(
        logprobs,
        pad_sequence(list(ids), batch_first=True).to(logprobs.device),
        pad_sequence(list(top), batch_first=True, padding_value=-math.inf).to(logprobs.device),
    )
    shares = losses.new_tensor(counts) / sum(counts)
    return torch.dot(losses * losses.new_tensor(weights), shares)
