"""Rows of results, their intervals and their table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool


class Result(NamedTuple):
    split: str
    setting: str
    metric: str
    value: float  # per cent
    ci95: float  # half the width of the 95% interval
    count: int  # type: ignore[assignment]


def accuracy(split: str, setting: str, correct: Bool[np.ndarray, "episodes queries"]) -> Result:
    """The interval is over episodes: queries that share a support set are not independent."""
    scores = 100 * correct.mean(axis=1)
    ci95 = 1.96 * scores.std(ddof=1) / len(scores) ** 0.5
    return Result(
        split,
        setting,
        "accuracy",
        round(float(scores.mean()), 2),
        round(float(ci95), 2),
        correct.size,
    )


def table(results: Sequence[Result]) -> str:
    rows = [("split", "setting", "metric", "value", "count")]
    rows += [
        (r.split, r.setting, r.metric, f"{r.value:.2f} ± {r.ci95:.2f}", str(r.count))
        for r in results
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
