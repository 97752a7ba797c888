"""BoltNet's Eq. 15 to 18 against counting, and the interval against its definition."""

import math
from statistics import harmonic_mean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from boltnet.metrics import Z, score_labels, wilson_interval


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_the_scores_are_eq_15_to_18(pairs):
    scores, rows = score_labels(*torch.tensor(pairs).T, num_classes=5), []
    for c in range(5):
        tp = pairs.count((c, c))
        fp = sum(true != c == predicted for true, predicted in pairs)
        fn = sum(true == c != predicted for true, predicted in pairs)
        precision, recall = tp / max(tp + fp, 1), tp / max(tp + fn, 1)
        rows.append([precision, recall, harmonic_mean([precision, recall])])
    assert scores.confusion.tolist() == [[pairs.count((row, column)) for column in range(5)] for row in range(5)]
    assert scores.accuracy == approx(np.mean([true == predicted for true, predicted in pairs]))
    assert scores.by_class.numpy() == approx(np.array(rows))
    assert scores.macro.numpy() == approx(np.mean([rows[c] for c in np.unique(pairs)], axis=0))
    assert scores.weighted.numpy() == approx(np.mean([rows[true] for true, _ in pairs], axis=0))


@pytest.mark.parametrize(("right", "total"), [(27, 28), (0, 5), (100, 100), (1, 2)])
def test_the_intervals_ends_lie_z_deviations_from_the_score(right, total):
    low, high = wilson_interval(right, total)
    assert 0 <= low < high <= 1 and math.erf(Z / math.sqrt(2)) == approx(0.95)
    for end in (low, high):
        assert (right / total - end) ** 2 == approx(Z**2 * end * (1 - end) / total)
