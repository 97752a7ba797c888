"""The rule that turns measurements into a verdict on a claim."""

from collections.abc import Iterable, Sequence
from statistics import fmean, variance
from typing import NamedTuple

RULE = (
    "A gain is the difference of two means, give or take two standard errors, from the spread between repeats pooled "
    "over all rows measured. A claim **holds** if that whole range is above zero, **but by less** if it is also below "
    "the claimed gain. A range that reaches zero and stays below the claimed gain means that it **does not hold**. "
    "Otherwise, or with too few repeats to know the spread, it **cannot be told** at this budget."
)
MIN_FREEDOM = 4  # a spread from fewer degrees of freedom is a guess


class Verdict(NamedTuple):
    gain: float
    margin: float | None
    word: str


def pooled_spread(groups: Iterable[Sequence[float]]) -> float | None:
    """The standard deviation within groups."""
    repeated = [group for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in repeated)
    if freedom < MIN_FREEDOM:
        return None
    return (sum((len(group) - 1) * variance(group) for group in repeated) / freedom) ** 0.5


def judge(better: Sequence[float], worse: Sequence[float], claimed: float, spread: float | None) -> Verdict:
    gain = fmean(better) - fmean(worse)
    if spread is None:
        return Verdict(gain, None, "cannot be told")
    margin = 2 * spread * (1 / len(better) + 1 / len(worse)) ** 0.5
    if gain - margin > 0:
        return Verdict(gain, margin, "holds, but by less" if gain + margin < claimed else "holds")
    return Verdict(gain, margin, "does not hold" if gain + margin < claimed else "cannot be told")
