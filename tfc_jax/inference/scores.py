"""What every few-shot model offers: encode sentences once, then score classes from the result."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import ArrayLike, Float

from tfc_jax.data.episodes import Draw
from tfc_jax.data.tokens import Sentence

Vectors = Float[np.ndarray, "*episodes count features"]
Encoded = np.ndarray  # a sentence, in whatever form its model needs
Texts = Sequence[Encoded | None]  # each class's name or description, if it has one


class Scores(NamedTuple):
    """A ranking of the classes, and what calibration needs to turn it into probabilities."""

    logits: Float[np.ndarray, "*queries ways"]
    traits: Float[np.ndarray, "*queries traits"]  # They set the temperature.
    evidence: Float[np.ndarray, "*queries ways features"]  # that the query is of the class at all


def joined(parts: Iterable[Scores]) -> Scores:
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


class Matcher(Protocol):
    reads_text: bool

    def encode(self, sentences: Sequence[Sentence], title: str = "") -> list[Encoded]:
        """A `title` shows a progress bar."""

    def fit(
        self, classes: Sequence[Sequence[Encoded]], texts: Texts
    ) -> Callable[[Sequence[Encoded]], Scores]:
        """A function that scores queries against one support set."""

    def episodes(
        self, encoded: Sequence[Encoded], draws: Sequence[Draw], texts: Sequence[Texts]
    ) -> Scores:
        """The scores of episodes that all have one shape, with a first axis for the episode."""

    def query_features(
        self, encoded: Sequence[Encoded], draw: Draw
    ) -> Float[np.ndarray, "queries features"]:
        """What the model compares with the classes, for plots."""

    def summary(self, encoded: Encoded) -> Float[np.ndarray, " features"]:
        """A vector of length 1, for finding similar sentences."""


def unit(x: Float[np.ndarray, "*batch features"]) -> Float[np.ndarray, "*batch features"]:
    return x / np.sqrt(np.vecdot(x, x)[..., None] + 1e-12)


def rivals(x: Float[np.ndarray, "*queries ways"]) -> Float[np.ndarray, "*queries ways"]:
    """For each class, the highest value among the other classes, or 0 if there is no other."""
    if x.shape[-1] == 1:
        return np.zeros_like(x)
    second, first = np.split(np.partition(x, -2)[..., -2:], 2, axis=-1)
    return np.where(x == first, second, first)


def products(
    measures: Sequence[Float[np.ndarray, "*episodes queries ways"] | float],
    conditions: Sequence[Float[ArrayLike, "*#episodes #ways"]],
) -> Float[np.ndarray, "*episodes queries ways features"]:
    """Every measure times every condition, so that its weight can vary with the support set."""
    first, second = (np.stack(np.broadcast_arrays(*x), axis=-1) for x in (measures, conditions))
    pairs = first[..., None] * second[..., None, :, None, :]
    return pairs.reshape(*first.shape[:-1], -1).astype(np.float32)
