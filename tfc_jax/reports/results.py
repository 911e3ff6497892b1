"""Rows of results, their intervals and their table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float


class Result(NamedTuple):
    split: str
    setting: str
    metric: str
    value: float  # per cent
    ci95: float  # half the width of the 95% interval
    count: int  # type: ignore[assignment]


def share(
    split: str,
    setting: str,
    metric: str,
    hits: Bool[np.ndarray, "episodes queries"],
    counted: Bool[np.ndarray, "episodes queries"] | bool = True,
) -> Result:
    """The interval is over episodes: queries that share a support set are not independent."""
    counts, sums = np.broadcast_to(counted, hits.shape).sum(axis=1), (hits & counted).sum(axis=1)
    mean = sums.sum() / counts.sum()
    error = np.sqrt(np.square(sums - mean * counts).sum() * len(sums) / max(1, len(sums) - 1))
    return per_cent(split, setting, metric, mean, 1.96 * error / counts.sum(), counts.sum())


def calibration_error(
    split: str,
    setting: str,
    confidence: Float[np.ndarray, "episodes queries"],
    correct: Bool[np.ndarray, "episodes queries"],
) -> Result:
    """The expected calibration error over 15 equal bins, with a bootstrap over episodes."""
    bins = (15 * confidence).astype(int).clip(max=14)
    gaps = ((correct - confidence)[..., None] * (bins[..., None] == np.arange(15))).sum(axis=1)
    resampled = np.random.default_rng(0).integers(len(gaps), size=(100, len(gaps)))
    value, spread = (
        np.abs(g.sum(axis=-2)).sum(axis=-1) / correct.size for g in (gaps, gaps[resampled])
    )
    return per_cent(split, setting, "calibration_error", value, 1.96 * spread.std(), correct.size)


def per_cent(
    split: str, setting: str, metric: str, value: float, ci95: float, count: int
) -> Result:
    # A few cases that all agree show no spread. The rule of three bounds what they may hide.
    ci95 = max(ci95, 3 / max(count, 3))
    value, ci95 = (round(100 * float(x), 2) for x in (value, ci95))
    return Result(split, setting, metric, value, ci95, int(count))


def table(results: Sequence[Result]) -> str:
    rows = [("split", "setting", "metric", "value", "count")]
    rows += [
        (r.split, r.setting, r.metric, f"{r.value:.2f} ± {r.ci95:.2f}", str(r.count))
        for r in results
    ]
    return columns(rows)


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
