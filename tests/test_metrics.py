import math

import numpy as np
import pytest

from lovec import metrics
from lovec.evaluation.analyses import is_in_order

CONFIDENCES, RATINGS = [0.12, 0.18, 0.95, 1.0], [0.0, 0.4, 0.5, 1.0]


def test_metrics_match_worked_examples():
    assert metrics.brier(CONFIDENCES, RATINGS) == pytest.approx((0.0144 + 0.0484 + 0.2025) / 4)
    assert metrics.ece(CONFIDENCES, RATINGS) == pytest.approx((0.1 + 0.45) / 4)
    assert metrics.spearman(CONFIDENCES, RATINGS) == pytest.approx(1)
    assert metrics.auroc([0.1, 0.5, 0.4, 0.9], [0.0, 0.6, 0.7, 1.0]) == 0.75


def test_ece_m_weighs_each_levels_ece_by_its_frequency():
    ratings = [0.0, 1.0, 1.0, 1.0]
    assert metrics.ece_m([[0.25] + [0] * 9 + [0.75]] * 4, ratings) == pytest.approx(0)
    assert metrics.ece_m([[0.5] + [0] * 8 + [0.5, 0]] * 4, ratings) == 0.25 * 0.25 + 0.75 * 0.75
    assert metrics.spread([0.73])[0][7:9] == pytest.approx([0.7, 0.3])


def test_kept_factuality_takes_the_surest_and_shares_out_ties():
    assert metrics.kept_factuality(CONFIDENCES, RATINGS, 0.5) == pytest.approx(0.75)
    assert metrics.kept_factuality(CONFIDENCES, RATINGS, 1) == pytest.approx(0.475)
    assert metrics.kept_factuality([0.5] * 4, RATINGS, 0.25) == pytest.approx(0.475)


def test_the_interval_of_a_mean_is_about_two_standard_errors():
    estimate = metrics.bootstrap([0, 1] * 50, lambda some: sum(some) / len(some))
    assert estimate == pytest.approx((0.5, 0.4, 0.6), abs=0.02)


def test_intervals_resample_answers_and_not_sentences():
    answers = [[(0.5, rating)] * 25 for rating in (0, 1, 0, 1)]
    assert metrics.pooled(answers, lambda _, ratings: np.mean(ratings)) == (0.5, 0, 1)


def test_what_is_undefined_is_nan():
    figures = metrics.score_metrics([[(0.5, 1.0), (0.5, 0.9)], []])
    assert math.isnan(figures["spearman"].value)
    assert math.isnan(figures["auroc"].value)


def test_two_peaks_are_not_in_order():
    assert is_in_order([0.1, 0.2, 0.4, 0.3, 0, 0.0001])
    assert not is_in_order([0.3, 0.1, 0.4, 0.2, 0])
