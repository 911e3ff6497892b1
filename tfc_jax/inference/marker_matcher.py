"""The marker model at inference."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from tfc_jax.data.episodes import Draw
from tfc_jax.data.tokens import Sentence
from tfc_jax.inference.discriminant import Discriminant
from tfc_jax.inference.encoding import encode_rows
from tfc_jax.inference.scores import Encoded, Scores, Texts, joined
from tfc_jax.inference.whitening import whiten
from tfc_jax.models.markers import SHORTEST, MarkerModel

VECTORS_PER_BATCH = 400  # They stay in the processor's cache.


class MarkerMatcher:
    """An encoded sentence is two whitened vectors: its own, and with its entities exchanged."""

    reads_text = True

    def __init__(
        self, model: MarkerModel, head: Mapping[str, float], fitted: Mapping[str, np.ndarray]
    ) -> None:
        self._model, self._head, self._fitted = model, dict(head), fitted
        self._features = 3 * model.embedder.features

    def vectors(
        self, sentences: Sequence[Sentence], title: str = ""
    ) -> Float[np.ndarray, "sentences features"]:
        """Before whitening."""
        vectors = np.empty((len(sentences), self._features), np.float32)
        for number, row, start in encode_rows(self._model.encode, sentences, title):
            vectors[number] = row[start // SHORTEST]
        return vectors

    def encode(self, sentences: Sequence[Sentence], title: str = "") -> list[Encoded]:
        vectors = self.vectors(sentences, title)
        head, tail, first = np.split(vectors, 3, axis=1)
        both = (vectors, np.hstack([tail, head, first]))
        return list(np.stack([whiten(x, self._fitted) for x in both], axis=1))

    def fit(
        self, classes: Sequence[Sequence[Encoded]], texts: Texts
    ) -> Callable[[Sequence[Encoded]], Scores]:
        examples = self._own([example for members in classes for example in members])
        counts = [len(members) for members in classes]
        discriminant = Discriminant(examples, counts, self._own(texts), **self._head)
        return lambda queries: discriminant(*np.stack(queries, axis=1))

    def episodes(
        self, encoded: Sequence[Encoded], draws: Sequence[Draw], texts: Sequence[Texts]
    ) -> Scores:
        ways, shots = draws[0].support.shape
        size = max(1, VECTORS_PER_BATCH // (ways * (shots + 4)))

        def score(start: int) -> Scores:
            support, query, _ = map(np.array, zip(*draws[start : start + size], strict=True))
            examples = self._own([encoded[n] for n in support.flat])
            about = self._own([text for row in texts[start : start + size] for text in row])
            discriminant = Discriminant(
                examples.reshape(len(query), ways * shots, self._features),
                [shots] * ways,
                about.reshape(len(query), ways, -1),
                **self._head,
            )
            queries = np.stack([encoded[n] for n in query.flat], axis=1)
            return discriminant(*queries.reshape(2, *query.shape, -1))

        return joined(map(score, range(0, len(draws), size)))

    def query_features(
        self, encoded: Sequence[Encoded], draw: Draw
    ) -> Float[np.ndarray, "queries features"]:
        return self._own([encoded[number] for number in draw.query])

    def summary(self, encoded: Encoded) -> Float[np.ndarray, " features"]:
        return encoded[0]

    def _own(self, encoded: Texts) -> Float[np.ndarray, "sentences features"]:
        vectors = np.zeros((len(encoded), self._features), np.float32)
        for number, both in enumerate(encoded):
            if both is not None:
                vectors[number] = both[0]
        return vectors
