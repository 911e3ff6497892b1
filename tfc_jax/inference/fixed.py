"""The multi-domain model at inference."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float

from tfc_jax import devices
from tfc_jax.bundle import Bundle
from tfc_jax.data.example import Example, Label
from tfc_jax.data.passages import PassageRows, PassageTokenizer
from tfc_jax.data.relations import Description
from tfc_jax.inference.calibration import NoneRates, Probabilities, softmax
from tfc_jax.inference.encoding import encode_rows
from tfc_jax.models.domains import DomainModel
from tfc_jax.models.linear import folded
from tfc_jax.models.markers import SHORTEST

CHUNK = 8192  # pairs at a time, so that memory does not grow with the input


class FixedLabels:
    def __init__(self, bundle: Bundle) -> None:
        assert isinstance(bundle.model, DomainModel) and bundle.inventory
        self._model = devices.replicate(folded(bundle.model))
        self.tokenize = PassageTokenizer(bundle.tokenize.tokenizer, bundle.config, bundle.inventory)
        self.labels = bundle.inventory.labels
        self.relations: dict[Label, Description] = {
            label: Description() for label in self.labels if label is not None
        }

    def logits(
        self, pairs: Sequence[Example], title: str = ""
    ) -> Float[np.ndarray, "pairs labels"]:
        return self._run(self._model, len(self.labels), pairs, title)

    def vectors(self, pairs: Sequence[Example]) -> Float[np.ndarray, "pairs features"]:
        return self._run(self._model.vectors, self._model.output.in_features, pairs, "Encoding")

    def classify(
        self, vectors: Float[np.ndarray, "pairs features"]
    ) -> Float[np.ndarray, "pairs labels"]:
        return np.asarray(self._model.output(jax.numpy.asarray(vectors)))

    def probabilities(self, queries: Sequence[Example], rates: NoneRates) -> Probabilities:
        """The model has learnt how common no relation is, so `rates` only say if it may occur."""
        ways = len(self.relations)
        return softmax(self.logits(queries)[:, : None if any(rates) else ways])[:, :ways]

    def _run(
        self,
        encode: Callable[[PassageRows], jax.Array],
        size: int,
        pairs: Sequence[Example],
        title: str,
    ) -> Float[np.ndarray, "pairs size"]:
        result = np.empty((len(pairs), size), np.float32)
        for first in range(0, len(pairs), CHUNK):
            passages = self.tokenize(pairs[first : first + CHUNK])
            tokens = [passage.tokens for passage in passages]
            for number, row, start in encode_rows(encode, tokens, title, PassageRows):
                passage = passages[number]
                result[first:][passage.examples] = row[(start + passage.anchors) // SHORTEST]
        return result
