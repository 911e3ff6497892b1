"""Turns scores into probabilities. It never changes which class ranks first."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tfc_jax.data.episodes import NONE
from tfc_jax.inference.scores import Scores

Probabilities = Float[np.ndarray, "queries ways"]


class NoneRates(NamedTuple):
    """The prior shares of the three ways in which a pair can have none of the relations."""

    stranger: float = 0.0  # It has some other relation.
    swapped: float = 0.0  # It has one of them, the other way round.
    other: float = 0.0  # The sentence states one of them, about another pair.


NEVER = NoneRates()
IN_CHOSEN_PAIRS = NoneRates(0.2, 0.08, 0.04)
IN_ALL_PAIRS = NoneRates(0.3, 0.2, 0.3)


def probabilities(
    scores: Scores,
    fitted: Mapping[str, np.ndarray],
    rates: NoneRates,
    allowed: Bool[np.ndarray, "queries ways"] | bool = True,
) -> Probabilities:
    """What a row leaves of 1 is the probability of no relation.

    Each row must have a class that is `allowed`. The others get 0.
    """
    logits = np.exp(scores.traits @ fitted["temperature"])[:, None] * scores.logits.astype(float)
    logits = np.where(allowed, logits, -np.inf)
    odds = np.exp((best_evidence(scores, logits) @ fitted["none"]).clip(max=50)) @ np.array(rates)
    return softmax(logits) / (1 + odds / (1 - sum(rates)))[:, None]


def softmax(logits: Float[np.ndarray, "queries ways"]) -> Probabilities:
    shares = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=float)
    return shares / shares.sum(axis=1, keepdims=True)


def best_evidence(
    scores: Scores, logits: Float[np.ndarray, "queries ways"]
) -> Float[np.ndarray, "queries features"]:
    return scores.evidence[np.arange(len(logits)), logits.argmax(axis=1)]


def best_or_none(rows: Probabilities) -> Int[np.ndarray, " queries"]:
    best = with_none(rows).argmax(axis=1)
    return np.where(best == rows.shape[1], NONE, best)


def with_none(rows: Probabilities) -> Float[np.ndarray, "queries ways+1"]:
    """Adds a last column for no relation, which the label NONE therefore indexes."""
    return np.column_stack([rows, (1 - rows.sum(axis=1)).clip(0)])
