"""Evens out the spread of the marker model's vectors.

Training stretches the few directions that tell its own relations apart. New relations differ in
others, which count for more once those are shrunk.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfc_jax.data.tokens import Sentence
from tfc_jax.inference.scores import Vectors, unit

SENTENCES = 1000
DIRECTIONS = 96
FLOOR = 15.0  # times the mean variance: directions well below this stay as they are


def fit_whitening(
    sentences: Sequence[Sentence], vectors_of: Callable[[Sequence[Sentence], str], Vectors]
) -> dict[str, np.ndarray]:
    """The mean and the directions to shrink, or nothing if there are too few sentences to tell."""
    if len(sentences) < SENTENCES:
        return {}
    chosen = np.random.default_rng(0).choice(len(sentences), SENTENCES, replace=False)
    vectors = vectors_of([sentences[number] for number in chosen.tolist()], "Whitening")
    mean = vectors.mean(axis=0)
    _, spread, directions = np.linalg.svd(vectors - mean, full_matrices=False)
    floor = FLOOR * np.square(spread).sum() / len(mean)
    shrinkage = 1 - np.sqrt(floor / (np.square(spread) + floor))
    return {"mean": mean, "directions": (np.sqrt(shrinkage)[:, None] * directions)[:DIRECTIONS]}


def whiten(vectors: Vectors, fitted: Mapping[str, np.ndarray]) -> Vectors:
    if "mean" not in fitted:
        return vectors
    centred = vectors - fitted["mean"]
    return unit(centred - centred @ fitted["directions"].T @ fitted["directions"])
