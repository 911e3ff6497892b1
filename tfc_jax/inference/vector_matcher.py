"""Proto and GNN at inference."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from tfc_jax import devices
from tfc_jax.data.episodes import Draw
from tfc_jax.data.packing import power_of_two
from tfc_jax.inference.episode_matcher import EpisodeMatcher
from tfc_jax.inference.scores import Encoded
from tfc_jax.models.markers import SHORTEST
from tfc_jax.models.vectors import Gnn, VectorModel


class VectorMatcher(EpisodeMatcher):
    """An encoded sentence is one vector, as a single row."""

    _model: VectorModel

    def _cut(self, row: np.ndarray, start: int, length: int) -> Encoded:
        return row[[start // SHORTEST]]

    def _padded_ways(self, ways: int) -> int:
        if isinstance(self._model, Gnn):
            self._model.check_ways(ways)
        return ways

    def _run(
        self, method: str, encoded: Sequence[Encoded], draws: Sequence[Draw], coarse: bool
    ) -> list[np.ndarray]:
        vectors = np.concatenate(encoded)
        if coarse:
            vectors = np.pad(vectors, ((0, power_of_two(len(vectors)) - len(vectors)), (0, 0)))
        run = partial(_each, method, self._model, devices.replicate(vectors))
        return list(devices.map_batches(run, draws, self._batch_size(draws, coarse)))


@jax.jit(static_argnames="method")
def _each(
    method: str, model: VectorModel, vectors: Float[Array, "sentences features"], draws: Draw
) -> Float[Array, "episodes queries outputs"]:
    return jax.vmap(partial(getattr(model, method), vectors))(draws)
