"""A sentence as one vector, read at its marked entities (Baldini Soares et al. 2019)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from tfc_jax.data.packing import PADDING, Rows, round_up
from tfc_jax.data.tokens import (
    BOTH,
    CLOSE_HEAD,
    CLOSE_TAIL,
    HEAD,
    OPEN_HEAD,
    OPEN_TAIL,
    PLAIN,
    TAIL,
)
from tfc_jax.models.bert import Bert, States, Wanted

COSINE_SCALE = 12.0
SHORTEST = 4  # tokens in a sentence, so that `start // SHORTEST` tells sentences apart
MANY_ROWS = 6  # in a batch. With fewer, a shorter last layer is not worth compiling.

# The vector of the sentence that starts at `start` in a row is in the slot `start // SHORTEST`.
Slots = Float[Array, "rows slots 3*features"]


class MarkerModel(nnx.Module):
    """It has no weights beside the encoder's: classes are fitted to its vectors in closed form."""

    def __init__(self, embedder: Bert, skip_top: int) -> None:
        """The top layers bend to the training relations, so `encode` reads below `skip_top`."""
        self.embedder, self.skip_top = embedder, skip_top

    def encode(self, rows: Rows) -> Slots:
        """For each entity its mean state plus its opening marker's, then the first token's."""
        wanted = _read_tokens(rows) if len(rows.ids) >= MANY_ROWS else None
        return _readout(self.embedder(rows, self.skip_top, wanted), rows)


def _read_tokens(rows: Rows) -> Wanted | None:
    """Those that `_parts` reads, with others to round their number. None if there are many."""
    places, most = read_first(rows)
    return places[:, : round_up(int(most), 32)] if int(most) <= 64 else None


@jax.jit
def read_first(rows: Rows) -> tuple[Wanted, Int[np.ndarray, ""]]:
    """Each row's places, starting with those that `_parts` reads, and the most that it does."""
    return jnp.argsort(~_is_read(rows), axis=1), most_read(rows)


def most_read(rows: Rows) -> Int[np.ndarray, ""]:
    return _is_read(rows).sum(axis=1).max()


def _is_read(rows: Rows) -> Bool[np.ndarray, "rows width"]:
    return (rows.roles != PLAIN) | ((rows.position == 0) & (rows.sentence != PADDING))


def project(words: States, rows: Rows) -> Slots:
    """What a loss sees: the entities' mean states and the first token's."""
    parts = _parts(words, rows)[..., :3, :]
    return unit(parts.reshape(*parts.shape[:2], -1))


@jax.jit
def _readout(words: States, rows: Rows) -> Slots:
    head, tail, first, open_head, open_tail = jnp.unstack(_parts(words, rows), axis=2)
    return unit(jnp.concatenate([*map(unit, (head + open_head, tail + open_tail, first))], -1))


def opening_markers(words: States, rows: Rows) -> Float[Array, "rows slots 2*features"]:
    return jnp.concatenate(jnp.unstack(_parts(words, rows)[..., 3:, :], axis=2), axis=-1)


def slot_of(rows: Rows) -> Int[Array, "rows width"]:
    return (jnp.arange(rows.position.shape[1]) - rows.position) // SHORTEST


def _parts(words: States, rows: Rows) -> Float[Array, "rows slots 5 features"]:
    width = words.shape[1]
    parts = jnp.stack(
        [
            jnp.isin(rows.roles, jnp.array([HEAD, BOTH, OPEN_HEAD, CLOSE_HEAD])),
            jnp.isin(rows.roles, jnp.array([TAIL, BOTH, OPEN_TAIL, CLOSE_TAIL])),
            (rows.position == 0) & (rows.sentence != PADDING),
            rows.roles == OPEN_HEAD,
            rows.roles == OPEN_TAIL,
        ],
        axis=1,
    )
    slot = slot_of(rows)
    members = (slot[:, None, None] == jnp.arange(width // SHORTEST)[:, None, None]) & parts[:, None]
    weights = members / jnp.maximum(members.sum(axis=-1, keepdims=True), 1)
    return jnp.einsum("rspw,rwf->rspf", weights, words)


def unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-12)


def contrastive_loss(
    anchors: Float[Array, "anchors features"],
    candidates: Float[Array, "candidates features"],
    right: Bool[ArrayLike, "anchors candidates"],
    offered: Bool[ArrayLike, "anchors candidates"],
) -> Float[Array, ""]:
    """Each anchor picks out its right candidates from those offered (Khosla et al. 2020)."""
    logits = jnp.where(offered, COSINE_SCALE * anchors @ candidates.T, -1e9)
    right = jnp.logical_and(right, offered)
    losses = -jax.nn.log_softmax(logits).sum(axis=1, where=right) / jnp.maximum(right.sum(1), 1)
    return losses.sum() / jnp.maximum(right.any(axis=1).sum(), 1)


def same_class_loss(
    vectors: Float[Array, "count features"], labels: Int[ArrayLike, " count"]
) -> Float[Array, ""]:
    """Each sentence picks out the others of its class from all the rest."""
    same = jnp.equal(labels, jnp.expand_dims(labels, 1))
    return contrastive_loss(vectors, vectors, same, ~jnp.eye(len(vectors), dtype=bool))
