"""The two halves of the fine-tuning loss: say the right score, and leave the text alone."""

import torch
from transformers import PreTrainedTokenizerBase

from lovec.text.candidates import CandidateTree
from lovec.text.tags import SCORE_ENDINGS, SCORE_PREFIX, SCORES


def score_tree(tokenizer: PreTrainedTokenizerBase) -> CandidateTree:
    """The tokens that tell the 11 scores apart."""
    return CandidateTree.build(tokenizer, "." + SCORE_PREFIX, SCORE_ENDINGS)


def score_logprobs(fork_logprobs: torch.Tensor, scores: CandidateTree) -> torch.Tensor:
    """(sentence, 11) log-probabilities of the scores, from (sentence, fork, vocabulary) ones."""
    forks = list(scores.forks)
    steps = [
        [fork_logprobs[:, forks.index(path[:depth]), token] for depth, token in enumerate(path)]
        for path in scores.paths
    ]
    return torch.stack([torch.stack(path).sum(dim=0) for path in steps], dim=1)


def score_losses(
    logprobs: torch.Tensor, targets: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each sentence, the divergence from its target and the squared error of the mean.

    The target distribution is a binomial: its mean is exactly the target, and it falls off in
    the scores' order.
    """
    levels = torch.tensor(SCORES, dtype=logprobs.dtype, device=logprobs.device)
    binomial = torch.distributions.Binomial(10, targets[:, None], validate_args=False)
    divergence = torch.nn.functional.kl_div(
        logprobs, binomial.log_prob(levels), log_target=True, reduction="none"
    ).sum(dim=1)
    return divergence, (logprobs.softmax(dim=1) @ levels / 10 - targets) ** 2


def text_divergence(
    logprobs: torch.Tensor, top_ids: torch.Tensor, top_logprobs: torch.Tensor
) -> torch.Tensor:
    """Each position's KL divergence from a target known by its top tokens; the rest are one bin."""
    target = top_logprobs.exp()
    ours = logprobs.gather(1, top_ids)
    target_rest = (1 - target.sum(dim=1)).clamp(min=0)
    our_rest = (1 - (ours.exp() * (target > 0)).sum(dim=1)).clamp(min=1e-6)
    top = (torch.xlogy(target, target) - target * ours).sum(dim=1)
    return top + torch.xlogy(target_rest, target_rest) - target_rest * our_rest.log()
