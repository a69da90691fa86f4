"""Linear probes that read a sentence's factuality from the base model's middle layers."""

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

FOLDS = 5
PENALTY = 1.0
"""The ridge penalty for each standardised feature."""


def fit_probe(features: np.ndarray, ratings: np.ndarray) -> Pipeline:
    """A ridge regression on the sentences whose rating is not NaN."""
    rated = ~np.isnan(ratings)
    probe = make_pipeline(StandardScaler(), Ridge(alpha=PENALTY * features.shape[1]))
    return probe.fit(features[rated], ratings[rated])


def held_out_guesses(states: torch.Tensor, ratings: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Predict every sentence's rating with a probe that saw no sentence of its group.

    Args:
        states: One row of features for each sentence.
        ratings: From 0 to 1, or NaN for a sentence with no rating.
        groups: The answer that each sentence is from.
    """
    features = states.float().flatten(1).numpy()
    guesses = np.empty(len(ratings))
    for fit, held_out in GroupKFold(FOLDS).split(features, groups=groups):
        guesses[held_out] = fit_probe(features[fit], ratings[fit]).predict(features[held_out])
    return guesses.clip(0.02, 0.98)


def probe_direction(states: torch.Tensor, ratings: np.ndarray) -> torch.Tensor:
    """A vector whose product with a state tracks the rating, with mean 0 and variance 1.

    There is no intercept, because a LoRA matrix has none.
    """
    rated = ~np.isnan(ratings)
    features = states.float().numpy()[rated]
    scale = features.std(axis=0) + 1e-6
    probe = Ridge(alpha=PENALTY * features.shape[1], fit_intercept=False)
    direction = probe.fit(features / scale, ratings[rated] - ratings[rated].mean()).coef_ / scale
    return torch.from_numpy(direction / ((features @ direction).std() + 1e-6))
