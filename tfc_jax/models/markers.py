"""A sentence's vector at its entity markers (Baldini Soares et al. 2019), and a loss on it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from tfc_jax.data.packing import Rows
from tfc_jax.data.tokens import OPEN_HEAD, OPEN_TAIL

COSINE_SCALE = 12.0


def marker_vectors(
    words: Float[Array, "rows width features"], rows: Rows, count: int
) -> Float[Array, "count 2*features"]:
    """The states of each sentence's two opening markers, joined and scaled to length 1."""
    in_sentence = rows.sentence.ravel() == jnp.arange(count)[:, None]
    places = [
        (in_sentence & (rows.roles.ravel() == role)).argmax(axis=1)
        for role in (OPEN_HEAD, OPEN_TAIL)
    ]
    vectors = words.reshape(rows.ids.size, -1)[jnp.stack(places, axis=1)].reshape(count, -1)
    return vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)


def contrastive_loss(
    vectors: Float[Array, "count features"], labels: Int[ArrayLike, " count"]
) -> Float[Array, ""]:
    """Each sentence picks out the others of its class from all the rest (Khosla et al. 2020)."""
    others = ~jnp.eye(len(vectors), dtype=bool)
    log_probabilities = jax.nn.log_softmax(COSINE_SCALE * vectors @ vectors.T, where=others)
    same_class = others & jnp.equal(labels, jnp.expand_dims(labels, 1))
    return -log_probabilities.mean(axis=1, where=same_class).mean()
