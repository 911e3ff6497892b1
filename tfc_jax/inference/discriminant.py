"""The marker model's head: a linear discriminant, fitted to a support set in closed form.

It is in NumPy, as its arrays are small and their shapes change with every support set.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from tfc_jax.inference.scores import Scores, Vectors, products, rivals, unit

PRIOR_CLASSES = 2  # With few classes, their mean says little about the task, so it is shrunk.


class Discriminant:
    def __init__(
        self,
        examples: Vectors,
        counts: Sequence[int],
        texts: Vectors,
        *,
        ridge: float,
        text_weight: float,
        trust: float,
        doubt: float,
    ) -> None:
        """The examples are in class order, `counts` of each. A class with no text has zeros."""
        shots = np.array(counts, np.float32)
        shown, described = shots > 0, np.vecdot(texts, texts) > 0
        members = np.eye(len(shots), dtype=np.float32).repeat(counts, axis=1)
        means = (members / shots.clip(1)[:, None]) @ examples
        centre, offsets = _centred(means, shown)
        _, hints = _centred(texts, described)

        # Texts count for as much as they agree with the examples: an unfamiliar name, for little.
        agreement = _total(np.vecdot(offsets, hints)) / (1 + _total(shown & described))
        weight = (
            np.where(shown, np.clip(trust * (agreement - doubt), 0, text_weight), 1) * described
        )
        share = weight / (weight + shots)
        prototypes = offsets + share[..., None] * (hints - offsets)

        # Directions in which the whole support set varies count for less.
        weights = _solve(examples - centre, ridge, prototypes)
        weights /= np.sqrt(np.vecdot(weights, prototypes)[..., None] + 1e-12)
        centroids = unit(means + share[..., None] * (texts - means))
        self._probes = np.concatenate([weights, centroids, unit(means), texts], axis=-2).mT
        self._bias = centre @ weights.mT

        # The mean cosine between two examples of one class.
        several = shots > 1
        alike = several * (shots * np.vecdot(means, means) - 1) / (shots - 1).clip(1)
        support = [_total(x) / (1 + _total(several)) for x in (several, alike)]
        self._support = [*support, np.float32(1 / len(shots))]
        self._conditions = [
            np.ones_like(shots),
            shown / shots.clip(1) ** 0.5,
            ~shown,
            share * shown,
        ]
        traits = [*(_total(x) / len(shots) for x in self._conditions), *self._support, agreement]
        self._traits = np.stack(np.broadcast_arrays(*traits), axis=-1)

    def __call__(self, queries: Vectors, flipped: Vectors) -> Scores:
        """`flipped` is each query with its head's and its tail's parts exchanged."""
        logits, closeness, to_examples, to_text = np.split(queries @ self._probes, 4, axis=-1)
        *_, flipped_to_examples, flipped_to_text = np.split(flipped @ self._probes, 4, axis=-1)
        logits = logits - self._bias
        others = (_total(closeness) - closeness) / max(1, closeness.shape[-1] - 1)
        direction = [to_examples - flipped_to_examples, to_text - flipped_to_text]
        measures = [1.0, logits, rivals(logits), closeness, others, *direction]
        evidence = [products(measures, self._conditions), products([1.0, closeness], self._support)]
        # A query that is far from every class gets a temperature of its own.
        nearest = closeness.max(axis=-1, keepdims=True)
        traits = [self._traits.repeat(logits.shape[-2], axis=-2), nearest * self._traits[..., :4]]
        return Scores(logits, np.concatenate(traits, axis=-1), np.concatenate(evidence, axis=-1))


def _total(x: np.ndarray) -> Float[np.ndarray, "*batch 1"]:
    return x.sum(axis=-1, keepdims=True, dtype=np.float32)


def _centred(x: Vectors, present: Bool[np.ndarray, "*#episodes count"]) -> tuple[Vectors, Vectors]:
    centre = x.sum(axis=-2, keepdims=True) / (_total(present)[..., None] + PRIOR_CLASSES)
    return centre, (x - centre) * present[..., None]


def _solve(x: Vectors, ridge: float, targets: Vectors) -> Vectors:
    """`targets (I + x'x / ridge)⁻¹`, through the smaller of x's two Gram matrices."""
    count, features = x.shape[-2:]
    identity = ridge * np.eye(min(count, features), dtype=np.float32)
    if count > features:
        return ridge * np.linalg.solve(x.mT @ x + identity, targets.mT).mT
    return targets - np.linalg.solve(x @ x.mT + identity, x @ targets.mT).mT @ x
