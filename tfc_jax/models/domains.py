"""A classifier with fixed labels that knows domains and entity types (Bassignana et al. 2024)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfc_jax.data.pairset import Inventory
from tfc_jax.data.passages import PassageRows
from tfc_jax.data.tokens import CLOSE_HEAD, CLOSE_TAIL, OPEN_HEAD, OPEN_TAIL
from tfc_jax.models.bert import Bert, States, Visible, same
from tfc_jax.models.markers import SHORTEST

NEW_TOKEN_SPREAD = 0.02  # as in BERT's own initialisation

# The pair whose first marker is at `anchor` in a row has the slot `anchor // SHORTEST`.
Slots = Float[Array, "rows slots features"]


class NewTokens(nnx.Module):
    """The vectors that the pretrained vocabulary lacks: markers, and each domain's."""

    def __init__(self, features: int, inventory: Inventory, *, rngs: nnx.Rngs) -> None:
        def new(*shape: int) -> nnx.Param:
            return nnx.Param(NEW_TOKEN_SPREAD * jax.random.normal(rngs.params(), shape))

        # The first of each is for a type or a domain that is missing or unseen.
        self.markers = new(1 + len(inventory.types), 4, features)
        self.domains = new(1 + len(inventory.domains), features)

    def __call__(self, words: Float[Array, "vocabulary features"], rows: PassageRows) -> States:
        markers, domains = self.markers[...], self.domains[...].at[0].set(0)
        if len(markers) > 1:  # An untyped marker may never train, so it follows the typed ones.
            markers = markers.at[0].set(markers[1:].mean(axis=0))
        new = jnp.concatenate([*markers, domains[1:]])
        is_new = jnp.expand_dims(rows.ids < 0, -1)
        return jnp.where(is_new, new[-1 - rows.ids], words[rows.ids]) + domains[rows.domain]


class DomainModel(nnx.Module):
    """A linear layer on the two opening markers, to which `pooled` adds the entities' means."""

    def __init__(
        self, embedder: Bert, inventory: Inventory, *, pooled: bool, rngs: nnx.Rngs
    ) -> None:
        self.embedder, self.pooled = embedder, pooled
        self.tokens = NewTokens(embedder.features, inventory, rngs=rngs)
        self.output = nnx.Linear(
            2 * embedder.features,
            len(inventory.labels),
            kernel_init=nnx.initializers.normal(0.01),
            rngs=rngs,
        )

    def vectors(self, rows: PassageRows) -> Slots:
        words, visible = _inputs(self.tokens, self.embedder.words, rows)
        states = self.embedder.contextualise(words, rows.roles, rows.place, visible)
        return _read(states, rows, self.pooled)

    def __call__(self, rows: PassageRows) -> Float[Array, "rows slots labels"]:
        return _apply(self.output, self.vectors(rows))


@jax.jit
def _apply(layer: nnx.Linear, x: Slots) -> Slots:
    return layer(x)


@jax.jit
def _inputs(tokens: NewTokens, words: nnx.Variable, rows: PassageRows) -> tuple[States, Visible]:
    shared = jnp.expand_dims(rows.pair == 0, 1)
    return tokens(words[...], rows), same(rows.sentence) & (shared | same(rows.pair))


@jax.jit(static_argnames="pooled")
def _read(states: States, rows: PassageRows, pooled: bool) -> Slots:
    count, width = rows.ids.shape
    anchors = (rows.roles == OPEN_HEAD).reshape(count, -1, SHORTEST).argmax(axis=-1)
    anchors += jnp.arange(0, width, SHORTEST)
    sentence, pair, roles, place = (
        jnp.expand_dims(x, 1) for x in (rows.sentence, rows.pair, rows.roles, rows.place)
    )
    in_passage, in_pair = (
        x == jnp.take_along_axis(x, anchors[..., None], axis=2) for x in (sentence, pair)
    )
    entities = []
    for edges in ((OPEN_HEAD, CLOSE_HEAD), (OPEN_TAIL, CLOSE_TAIL)):
        opening, closing = (in_passage & in_pair & (roles == role) for role in edges)
        weights = opening.astype(states.dtype)
        if pooled:
            first, last = ((place * x).sum(axis=-1, keepdims=True) for x in (opening, closing))
            inside = in_passage & (pair == 0) & (first <= place) & (place <= last)
            weights = (weights + inside / jnp.maximum(inside.sum(axis=-1, keepdims=True), 1)) / 2
        entities.append(weights @ states)
    return jnp.concatenate(entities, axis=-1)
