"""What the models that are trained on episodes share at inference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tfc_jax import devices
from tfc_jax.data.episodes import Draw
from tfc_jax.data.packing import PADDING, Rows, power_of_two
from tfc_jax.data.tokens import Sentence
from tfc_jax.inference.encoding import encode_rows
from tfc_jax.inference.scores import Encoded, Scores, Texts, products, rivals, unit
from tfc_jax.models.bert import States

PAIRS_PER_DEVICE = 256  # of a query and a support sentence


class EpisodeMatcher(ABC):
    """Its model has an `embedder`, `encode`, `score` and `query_features`."""

    reads_text = False

    def __init__(self, model: Any) -> None:
        self._model = model

    @abstractmethod
    def _cut(self, row: np.ndarray, start: int, length: int) -> Encoded:
        """A sentence's part of the model's output for its row."""

    @abstractmethod
    def _padded_ways(self, ways: int) -> int: ...

    @abstractmethod
    def _run(
        self, method: str, encoded: Sequence[Encoded], draws: Sequence[Draw], coarse: bool
    ) -> list[np.ndarray]:
        """What a method of the model gives for each draw. `coarse` shapes seldom compile."""

    def encode(self, sentences: Sequence[Sentence], title: str = "") -> list[Encoded]:
        def states(rows: Rows) -> Array:
            return _encode(self._model, self._model.embedder(rows), rows)

        encoded = {
            number: self._cut(row, start, len(sentences[number]))
            for number, row, start in encode_rows(states, sentences, title)
        }
        return [encoded[number] for number in range(len(sentences))]

    def fit(
        self, classes: Sequence[Sequence[Encoded]], texts: Texts
    ) -> Callable[[Sequence[Encoded]], Scores]:
        examples = [example for members in classes for example in members]
        counts = np.array([len(members) for members in classes])
        # Padded to powers of two, most support sets share a few compiled shapes.
        shape = self._padded_ways(len(counts)), power_of_two(int(counts.max()))
        support = np.full(shape, PADDING)
        support[: len(counts)][np.arange(support.shape[1]) < counts[:, None]] = range(len(examples))

        def score(queries: Sequence[Encoded]) -> Scores:
            numbers = len(examples) + np.arange(len(queries))[:, None]
            draws = [Draw(support, query, np.zeros(1, int)) for query in numbers]
            logits = self._run("score", [*examples, *queries], draws, coarse=True)
            return _scores(np.concatenate(logits)[:, : len(counts)], counts)

        return score

    def episodes(
        self, encoded: Sequence[Encoded], draws: Sequence[Draw], texts: Sequence[Texts] = ()
    ) -> Scores:
        counts = np.array([(draw.support != PADDING).sum(axis=1) for draw in draws])
        return _scores(np.stack(self._run("score", encoded, draws, coarse=False)), counts)

    def query_features(
        self, encoded: Sequence[Encoded], draw: Draw
    ) -> Float[np.ndarray, "queries features"]:
        return self._run("query_features", encoded, [draw], coarse=False)[0]

    def summary(self, encoded: Encoded) -> Float[np.ndarray, " features"]:
        return unit(encoded.max(axis=0))

    def _batch_size(self, draws: Sequence[Draw], coarse: bool) -> int:
        scale, each = devices.batch_scale(), math.ceil(len(draws) / jax.device_count())
        most = max(1, scale * PAIRS_PER_DEVICE // draws[0].pairs)
        if coarse:
            return min(most, 4 * scale)
        return math.ceil(each / math.ceil(each / most))  # Even batches leave little padding.


def _scores(
    logits: Float[np.ndarray, "*episodes queries ways"], counts: Int[np.ndarray, "*episodes ways"]
) -> Scores:
    conditions = [np.ones(counts.shape), counts**-0.5]
    # The logits are far from 0, so a class with no rival is its own.
    runner_up = rivals(logits) if logits.shape[-1] > 1 else logits
    traits = np.stack(conditions, axis=-1).mean(axis=-2, keepdims=True)
    traits = traits.repeat(logits.shape[-2], axis=-2)
    return Scores(logits, traits, products([1.0, logits, runner_up], conditions))


@jax.jit
def _encode(model: Any, words: States, rows: Rows) -> Array:
    return model.encode(words, rows)
