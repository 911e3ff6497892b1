"""Proto (Snell et al. 2017) and GNN (Garcia and Bruna 2018), with composition plugged in."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tfc_jax.data.episodes import Draw
from tfc_jax.data.packing import PADDING, Rows
from tfc_jax.errors import UserError
from tfc_jax.models.bert import Bert, States
from tfc_jax.models.cnn import CnnEncoder
from tfc_jax.models.composition import Composition, Mode, Vectors
from tfc_jax.models.glove import Glove
from tfc_jax.models.markers import COSINE_SCALE, SHORTEST, opening_markers, slot_of, unit

Sentences = Float[Array, "sentences features"]
Support = Float[Array, "ways shots features"]
Present = Bool[Array, "ways shots"]


class VectorModel(nnx.Module):
    """A model that sees each sentence as one vector. A `key` turns dropout on."""

    def __init__(
        self,
        embedder: Bert | Glove,
        *,
        position_size: int,
        max_distance: int,
        filters: int,
        composition: Mode,
        task_size: int,
        dropout: float,
        rngs: nnx.Rngs,
    ) -> None:
        """With 0 `filters` there is no CNN, and a vector is the two opening markers' states."""
        self.embedder = embedder
        self.dropout = nnx.Dropout(dropout)
        self.cnn = (
            CnnEncoder(embedder.features, filters, position_size, max_distance, rngs=rngs)
            if filters
            else None
        )
        features = filters or 2 * embedder.features
        # Markers' states are signed, so they need twice their size to pass a ReLU whole.
        size = task_size or filters or 2 * features
        self.composition = Composition(composition, features, size, rngs=rngs)

    def encode(
        self, words: States, rows: Rows, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows slots features"]:
        words = self.dropout(words, deterministic=key is None, rngs=key)
        if self.cnn is None:
            return opening_markers(words, rows)
        slots = jnp.where(rows.sentence == PADDING, PADDING, slot_of(rows))
        count = words.shape[1] // SHORTEST
        largest = jax.vmap(lambda x, s: jax.ops.segment_max(x, s, count))
        return jnp.maximum(largest(self.cnn(words, rows), slots), 0)  # An empty slot is at -inf.

    def score(
        self, vectors: Sentences, draw: Draw, training: bool = False
    ) -> Float[Array, "queries ways"]:
        support, present = _support(vectors, draw)
        return jax.vmap(lambda q: self._score(q, support, present, training))(vectors[draw.query])

    def query_features(self, vectors: Sentences, draw: Draw) -> Float[Array, "queries features"]:
        """Each query after composition."""
        support, present = _support(vectors, draw)
        return jax.vmap(lambda q: self._compose(q, support, present)[0][0])(vectors[draw.query])

    @abstractmethod
    def _compose(
        self, query: Float[Array, " features"], support: Support, present: Present
    ) -> tuple[Vectors, Vectors]: ...

    @abstractmethod
    def _score(
        self, query: Float[Array, " features"], support: Support, present: Present, training: bool
    ) -> Float[Array, " ways"]: ...


def _support(vectors: Sentences, draw: Draw) -> tuple[Support, Present]:
    return vectors[draw.support], jnp.asarray(draw.support != PADDING)


def _means(support: Support, present: Present) -> Float[Array, "ways features"]:
    weights = present / jnp.maximum(present.sum(axis=1, keepdims=True), 1)
    return (weights[..., None] * support).sum(axis=1)


class Proto(VectorModel):
    """It compares by cosine, so that a mode is not judged by how much it shrinks the vectors."""

    def _compose(self, query: Array, support: Support, present: Present) -> tuple[Vectors, Vectors]:
        return self.composition(query[None], _means(support, present), present.any(axis=1))

    def _score(self, query: Array, support: Support, present: Present, training: bool) -> Array:
        query, prototypes = self._compose(query, support, present)
        return COSINE_SCALE * (unit(query) * unit(prototypes)).sum(axis=-1)


class GraphLayer(nnx.Module):
    """Learns each edge's weight from its nodes' difference, and mixes in a node's neighbours."""

    def __init__(self, features: int, outputs: int, units: int, *, rngs: nnx.Rngs) -> None:
        self.compare = nnx.Linear(features, units, rngs=rngs)
        self.edge = nnx.Linear(units, 1, use_bias=False, rngs=rngs)
        self.mix = nnx.Linear(2 * features, outputs, rngs=rngs)

    def __call__(
        self,
        nodes: Float[Array, "nodes features"],
        likeness: Float[Array, "targets nodes"],
    ) -> Float[Array, "targets outputs"]:
        """The targets are the first nodes. The edges' logits start from their `likeness`."""
        targets = nodes[: len(likeness)]
        differences = jnp.abs(targets[:, None] - nodes)
        edges = likeness + self.edge(jax.nn.leaky_relu(self.compare(differences)))[..., 0]
        return self.mix(jnp.concatenate([targets, jax.nn.softmax(edges) @ nodes], axis=-1))


class Gnn(VectorModel):
    """Its nodes are one query and every example, with a one-hot label for each of `ways`."""

    def __init__(
        self, embedder: Bert | Glove, *, ways: int, units: int, rngs: nnx.Rngs, **options: object
    ) -> None:
        super().__init__(embedder, **options, rngs=rngs)  # type: ignore[arg-type]
        self.ways = ways
        size = ways + self.composition.out_features
        self.layers = nnx.List(
            GraphLayer(size + n * units, units, units, rngs=rngs) for n in (0, 1)
        )
        self.last = GraphLayer(size := size + 2 * units, ways, units, rngs=rngs)
        # It starts as a vote among the neighbours' labels, which takes long to discover.
        self.last.mix.kernel[...] = 6 * jnp.eye(2 * size, ways, k=-size)

    def check_ways(self, ways: int) -> None:
        if ways != self.ways:
            raise UserError(
                f"this GNN was trained for {self.ways} classes, not for {ways}; "
                "examples of no relation would be further classes"
            )

    def _compose(self, query: Array, support: Support, present: Present) -> tuple[Vectors, Vectors]:
        return self.composition(query[None], jnp.concatenate(support), present.ravel())

    def _score(self, query: Array, support: Support, present: Present, training: bool) -> Array:
        self.check_ways(len(support))
        # Labels are numbered nearest class first, so that their listed order cannot matter.
        # In training the order stays random: otherwise the first label would be a free answer.
        nearness = unit(_means(support, present)) @ query
        rank = jnp.arange(self.ways) if training else jnp.argsort(jnp.argsort(-nearness))
        labels = jax.nn.one_hot(rank, self.ways).repeat(present.shape[1], axis=0)
        labels = jnp.concatenate([jnp.full((1, self.ways), 1 / self.ways), labels])

        vectors = unit(jnp.concatenate(self._compose(query, support, present)))
        offered = jnp.append(True, present.ravel()) & ~jnp.eye(len(vectors), dtype=bool)
        likeness = jnp.where(offered, COSINE_SCALE * vectors @ vectors.T, -jnp.inf)
        nodes = jnp.concatenate([labels, vectors], axis=-1)
        for layer in self.layers:
            nodes = jnp.concatenate([nodes, jax.nn.leaky_relu(layer(nodes, likeness))], axis=-1)
        return self.last(nodes, likeness[:1])[0, rank]
