"""Each method's loss on the probabilities of the 11 scores, and a loss for the other tokens."""

from typing import NamedTuple, TypeAlias

import torch
from torch.nn.functional import kl_div, logsigmoid, nll_loss

from lovec.text.candidates import CandidateTree
from lovec.text.tags import SCORES
from lovec.training.rewards import Rule

Figures: TypeAlias = dict[str, torch.Tensor]
"""The `loss` to minimise, and other figures to log."""


class Scores(NamedTuple):
    """A batch of rated sentences.

    Attributes:
        logprobs: (sentence, 11) log-probabilities of the scores. What they lack of 1 goes to
            tokens that are no score.
        ratings: The score that each sentence should have, from 0 to 10.
        reference: `logprobs` under the adapter that the run started from, if they were read.
    """

    logprobs: torch.Tensor
    ratings: torch.Tensor
    reference: torch.Tensor | None = None

    def squared_error(self) -> torch.Tensor:
        """Return the mean squared error of the confidences, or 0 if there is no sentence."""
        mean = self.logprobs.softmax(dim=1) @ torch.tensor(SCORES).to(self.logprobs)
        return ((mean - self.ratings) / 10).square().sum() / max(len(mean), 1)


def supervised_loss(scores: Scores, squared_error_weight: float, smooth: bool = False) -> Figures:
    """Return the scores' KL divergence from the rating, plus the squared error of their mean.

    Args:
        smooth: Whether the target is a binomial around the rating, which then need not be whole.
            Without it, the divergence is the rating's cross-entropy.
    """
    levels, ratings = torch.tensor(SCORES).to(scores.logprobs), scores.ratings[:, None]
    binomial = torch.distributions.Binomial(10, ratings / 10, validate_args=False)
    target = binomial.log_prob(levels).exp() if smooth else (levels == ratings).to(levels)
    divergence = kl_div(scores.logprobs, target, reduction="sum") / max(len(target), 1)
    error = scores.squared_error()
    loss = divergence + squared_error_weight * error
    return {"loss": loss, "score_kl": divergence, "squared_error": error}


def grpo_loss(
    scores: Scores, rule: Rule, group_size: int, beta: float = 0, entropy_coef: float = 0
) -> Figures:
    """Draw a group of scores for each sentence, and credit each with its reward minus their mean.

    The draws come from the policy as it is, so GRPO's ratio is 1 and nothing is clipped. The KL
    and entropy terms are exact, since there are only 11 choices.
    """
    logprobs = scores.logprobs.log_softmax(dim=1)
    payoffs = [[rule(score, rating) for score in SCORES] for rating in scores.ratings.tolist()]
    drawn = logprobs.exp().multinomial(group_size, replacement=True)
    rewards = logprobs.new_tensor(payoffs).gather(1, drawn)
    advantages = rewards - rewards.mean(dim=1, keepdim=True)
    entropy = -(logprobs.exp() * logprobs).sum(dim=1).mean()
    figures = {
        "loss": -(advantages * logprobs.gather(1, drawn)).mean() - entropy_coef * entropy,
        "entropy": entropy,
        "reward": rewards.mean(),
        "squared_error": scores.squared_error(),
    }
    if scores.reference is not None:
        start = scores.reference.log_softmax(dim=1)
        figures["kl"] = kl_div(start, logprobs, log_target=True, reduction="batchmean")
        figures["loss"] += beta * figures["kl"]
    return figures


def dpo_loss(scores: Scores, beta: float) -> Figures:
    """Return DPO's loss, with the rating preferred to each of the other ten scores."""
    assert scores.reference is not None
    margins = beta * _lead_of_rating(scores.logprobs - scores.reference, scores.ratings)
    return {"loss": -logsigmoid(margins).mean(), "rewards/margins": margins.mean()}


def orpo_loss(scores: Scores, beta: float) -> Figures:
    """Return ORPO's loss on the same pairs: the rating's cross-entropy, and a term on the odds."""
    log_odds = scores.logprobs - (-scores.logprobs.expm1()).clamp(min=1e-6).log()
    margins = _lead_of_rating(log_odds, scores.ratings)
    loss = nll_loss(scores.logprobs, scores.ratings) - beta * logsigmoid(margins).mean()
    return {"loss": loss, "rewards/margins": beta * margins.mean()}


def _lead_of_rating(values: torch.Tensor, ratings: torch.Tensor) -> torch.Tensor:
    """The value of each sentence's rating, minus that of each other score."""
    is_other = torch.tensor(SCORES).to(ratings) != ratings[:, None]
    return (values.gather(1, ratings[:, None]) - values)[is_other]


def score_logprobs(fork_logprobs: torch.Tensor, scores: CandidateTree) -> torch.Tensor:
    """Turn (sentence, fork, vocabulary) log-probabilities into (sentence, 11) ones of scores."""
    forks = list(scores.forks)
    steps = [
        [fork_logprobs[:, forks.index(path[:depth]), token] for depth, token in enumerate(path)]
        for path in scores.paths
    ]
    return torch.stack([torch.stack(path).sum(dim=0) for path in steps], dim=1)


def text_divergence(
    logprobs: torch.Tensor, top_ids: torch.Tensor, top_logprobs: torch.Tensor
) -> torch.Tensor:
    """Return each position's KL divergence from a target that is known by its top tokens.

    All other tokens count as one. For a target of one certain token, this is the cross-entropy.
    """
    target = top_logprobs.exp()
    ours = logprobs.gather(1, top_ids)
    target_rest = (1 - target.sum(dim=1)).clamp(min=0)
    our_rest = (1 - (ours.exp() * (target > 0)).sum(dim=1)).clamp(min=1e-6)
    top = (torch.xlogy(target, target) - target * ours).sum(dim=1)
    return top + torch.xlogy(target_rest, target_rest) - target_rest * our_rest.log()
