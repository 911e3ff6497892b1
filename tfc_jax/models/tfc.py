"""The paper's model, in a stage per sentence and a stage per episode."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from tfc_jax.data.episodes import Episode
from tfc_jax.data.packing import Rows
from tfc_jax.models.bert import Bert, States
from tfc_jax.models.cnn import CnnEncoder
from tfc_jax.models.composition import Composition, Mode, Vectors
from tfc_jax.models.glove import Glove
from tfc_jax.models.matching import LocalMatching


def attentive_prototypes(
    query: Float[Array, "queries ways features"],
    support: Float[Array, "queries ways shots features"],
    present: Bool[ArrayLike, "ways shots"],
) -> Float[Array, "queries ways features"]:
    """Weights each class's examples by their scaled dot product with the query (14, 15)."""
    scores = (support * query[..., None, :]).sum(axis=-1) / query.shape[-1] ** 0.5
    return (jax.nn.softmax(scores, where=present)[..., None] * support).sum(axis=-2)


class ClassMatching(nnx.Module):
    """`m1 · ReLU(W4 [prototype; query])` (24)."""

    def __init__(self, features: int, compared: int) -> None:
        """It starts as a multiple of minus the L1 distance between the first few features."""
        self.hidden = nnx.Param(jnp.kron(jnp.array([[1.0, -1.0], [-1.0, 1.0]]), jnp.eye(features)))
        weights = (jnp.arange(features) < compared) * jnp.float32(-7 / compared**0.5)
        self.output = nnx.Param(jnp.tile(weights, 2))

    def __call__(self, query: Vectors, prototypes: Vectors) -> Float[Array, "*batch ways"]:
        pairs = jnp.concatenate(jnp.broadcast_arrays(prototypes, query), axis=-1)
        return jax.nn.relu(pairs @ self.hidden[...]) @ self.output[...]


class Tfc(nnx.Module):
    """Task-aware feature composition on MLMAN. A `key` turns dropout on."""

    def __init__(
        self,
        embedder: Bert | Glove,
        *,
        position_size: int,
        max_distance: int,
        filters: int,
        units: int,
        composition: Mode,
        task_size: int,
        dropout: float,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.embedder = embedder
        self.dropout = nnx.Dropout(dropout)
        self.cnn = CnnEncoder(embedder.features, filters, position_size, max_distance, rngs=rngs)
        self.matching = LocalMatching(filters, units, dropout, dtype, rngs=rngs)
        self.composition = Composition(composition, 4 * units, task_size, rngs=rngs)
        # The pooled means start with no weight: at first they tell only how long the entities are.
        self.class_matching = ClassMatching(self.composition.out_features, compared=2 * units)

    def encode(
        self, words: States, rows: Rows, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows width filters"]:
        """A state for each token. It depends on the token's sentence alone, so it can be cached."""
        return self.cnn(self.dropout(words, deterministic=key is None, rngs=key), rows)

    def score(
        self,
        states: Float[Array, "tokens filters"],
        episode: Episode,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "queries ways"]:
        """The logit of each class for each query."""
        return self.class_matching(*self._compose(states, episode, key))

    def query_features(
        self, states: Float[Array, "tokens filters"], episode: Episode
    ) -> Float[Array, "queries features"]:
        """Each query after composition, as the mean of its vectors for the classes."""
        return self._compose(states, episode, None)[0].mean(axis=1)

    def _compose(
        self, states: Float[Array, "tokens filters"], episode: Episode, key: PRNGKeyArray | None
    ) -> tuple[Vectors, Vectors]:
        queries, (ways, shots) = len(episode.query.groups), episode.present.shape
        keys = (None, None) if key is None else jax.random.split(key)
        query = self.matching(states, episode.query, queries, episode.support, keys[0])
        support = self.matching(states, episode.support, ways * shots, episode.query, keys[1])
        support = support.swapaxes(0, 1).reshape(queries, ways, shots, -1)
        prototypes = attentive_prototypes(query, support, episode.present)
        return self.composition(query, prototypes, episode.present.any(1))
