"""Intervals and promises, against SciPy's exact ones for independent objects and by simulation for the others."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binom, binomtest

from yolo_lite.workflow.evaluation.intervals import false_alarms, interval
from yolo_lite.workflow.evaluation.promises import in_words, promise


@pytest.mark.parametrize(("good", "total"), [(0, 1), (0, 20), (1, 20), (13, 20), (20, 20), (490, 500)])
def test_with_one_object_to_a_photo_the_interval_is_clopper_and_pearsons(good, total):
    exact = binomtest(good, total).proportion_ci(0.95, "exact")
    assert interval((np.arange(total) < good).astype(int), np.ones(total, int)) == approx(list(exact))


def test_objects_that_fail_together_count_as_one_and_scattered_failures_as_more():
    sizes = np.full(50, 10)
    together, scattered = interval(np.repeat([10, 0], [45, 5]), sizes), interval(np.full(50, 9), sizes)
    assert together == approx(list(binomtest(45, 50).proportion_ci(0.95, "exact")))
    assert together[0] < scattered[0] < 0.9 < scattered[1] < together[1]
    assert interval(np.zeros(3, int), np.zeros(3, int)) == [0, 1]


@pytest.mark.parametrize(("usual", "burst"), [(0.01, 0), (0.1, 3), (5, 20)])
def test_the_false_alarms_interval_covers_the_true_rate(usual, burst):
    rng, rate = np.random.default_rng(0), usual + 0.1 * burst
    counts = rng.poisson(usual + burst * (rng.random((400, 60)) < 0.1))
    low, high = np.array([false_alarms(row)["false_alarms_interval"] for row in counts]).T
    assert np.mean((low <= rate) & (rate <= high)) >= 0.95 and np.median(high) < 2 * rate + 0.1


def test_with_one_object_to_a_photo_the_threshold_is_the_exact_tolerance_limit():
    scores = np.linspace(0.2004, 0.9984, 400)  # 0.002 apart
    spared = max(k for k in range(400) if binom.cdf(k, 400, 0.05) <= 0.05)  # the most misses that still prove 0.95
    assert promise(np.arange(400), scores, 0.95).threshold == round(scores[spared], 3)


@pytest.mark.parametrize("in_a_photo", [1, 4])
def test_a_recall_of_98_percent_takes_149_photos_without_a_miss(in_a_photo):
    assert 0.98**149 < 0.05 < 0.98**148
    few, enough = (promise(np.arange(n).repeat(in_a_photo), np.full(n * in_a_photo, 0.75), 0.98) for n in (148, 149))
    assert (few.threshold, enough.threshold, few.best_promise) == (None, 0.75, 0.979)
    assert 148 * in_a_photo < few.objects_needed <= 149 * in_a_photo


@pytest.mark.parametrize(
    ("found", "missed", "words"),
    [
        (0, 0, "no promise. There are too few objects (0): it would take about 149."),
        (20, 0, "no promise. There are too few objects (20): it would take about 149. These support --recall 0.86."),
        (16, 4, "finds only 16 of 20 objects. There are too few objects (20): it would take about 149, all of them"),
        (900, 100, "finds only 900 of 1,000 objects. These support --recall 0.883."),
        (200, 0, "promised at a threshold of 0.5, from 200 objects."),
    ],
)
def test_it_says_why_a_recall_cannot_be_promised(found, missed, words):
    made = promise(np.arange(found + missed), np.repeat([0.5, 0], [found, missed]), 0.98)
    assert words in in_words(made, 0.98)


def test_the_objects_needed_allow_for_those_that_the_model_never_finds():
    def made(hundreds):
        return promise(np.arange(100 * hundreds), np.tile([0] + 99 * [0.5], hundreds), 0.98)

    hundreds = made(1).objects_needed // 100
    assert hundreds > 2 and made(hundreds).threshold is None and made(hundreds + 1).threshold == 0.5


@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_a_promise_is_kept_19_times_in_20_however_much_of_a_score_is_the_photos(shared):
    rng, kept = np.random.default_rng(0), []
    for _ in range(300):
        photos = np.arange(100).repeat(rng.integers(1, 9, 100))
        scores = np.where(rng.random(len(photos)) < shared, rng.random(100)[photos], rng.random(len(photos)))
        kept.append(1 - promise(photos, scores, 0.85).threshold)  # scores are uniform, so this is the true recall
    assert np.mean(np.array(kept) >= 0.85) >= 0.95 and np.median(kept) < 0.95
