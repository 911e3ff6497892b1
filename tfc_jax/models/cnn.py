"""Position embeddings and the convolution over a sentence (equations 5 to 7)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Shaped

from tfc_jax.data.packing import Rows

MUTING = 2.0  # several times the spread of a new filter's response to BERT's states


class SegmentConv(nnx.Module):
    """A centred convolution of width 3 that sees zeros beyond the edges of a segment."""

    def __init__(self, features: int, filters: int, *, rngs: nnx.Rngs) -> None:
        self.window = nnx.Linear(3 * features, filters, rngs=rngs)

    def __call__(
        self, x: Float[Array, "*batch length features"], segment: Shaped[ArrayLike, "*batch length"]
    ) -> Float[Array, "*batch length filters"]:
        segment = jnp.asarray(segment)
        joined = (segment[..., 1:] == segment[..., :-1])[..., None]
        edge = jnp.zeros_like(x[..., :1, :])
        before = jnp.concatenate([edge, x[..., :-1, :] * joined], axis=-2)
        after = jnp.concatenate([x[..., 1:, :] * joined, edge], axis=-2)
        return self.window(jnp.concatenate([before, x, after], axis=-1))


class CnnEncoder(nnx.Module):
    """Joins each word's vector to its distances from the entities (5), and convolves (6, 7)."""

    def __init__(
        self, features: int, filters: int, position_size: int, max_distance: int, *, rngs: nnx.Rngs
    ) -> None:
        self.max_distance = max_distance
        self.to_head = nnx.Embed(2 * max_distance + 1, position_size, rngs=rngs)
        self.to_tail = nnx.Embed(2 * max_distance + 1, position_size, rngs=rngs)
        self.conv = SegmentConv(features + 2 * position_size, filters, rngs=rngs)

        # Half the filters start out silent away from the head, and half away from the tail.
        # Otherwise pooling drowns the entities in the sentence's topic, and learning starts slowly.
        outside = jnp.arange(-max_distance, max_distance + 1) != 0
        kernel = self.conv.window.kernel[...].reshape(3, -1, filters)
        for entity, table in enumerate((self.to_head, self.to_tail)):
            table.embedding[...] = table.embedding[...].at[:, 0].set(outside)
            kernel = kernel.at[1, features + entity * position_size, entity::2].set(-MUTING)
        self.conv.window.kernel[...] = kernel.reshape(-1, filters)

    def __call__(
        self, words: Float[Array, "rows width features"], rows: Rows
    ) -> Float[Array, "rows width filters"]:
        positions = [
            table(jnp.clip(distance, -self.max_distance, self.max_distance) + self.max_distance)
            for table, distance in ((self.to_head, rows.to_head), (self.to_tail, rows.to_tail))
        ]
        return jax.nn.relu(self.conv(jnp.concatenate([words, *positions], axis=-1), rows.sentence))
