"""Position embeddings and the convolution over a sentence (equations 5 to 7)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Shaped

from tfc_jax.data.packing import Rows

MUTING = 2.0  # several times the spread of a new filter's response to BERT's states
# Fitted filters respond this gently and this far above 0, so the ReLU and the LSTM lose little.
SPREAD, OFFSET = 0.2, 0.36
WHITENING = 0.4  # 0 keeps the directions' spreads, and 1 makes them equal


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

    def fit(self, entities: Float[np.ndarray, "count features"]) -> None:
        """Turns new filters towards the directions in which entities' word vectors vary most."""
        features, window = entities.shape[1], self.conv.window
        covariance = np.cov(entities.T)
        covariance += 1e-3 * covariance.diagonal().mean() * np.eye(features)
        kernel = np.array(window.kernel[...]).reshape(3, -1, window.out_features)
        kernel[[0, 2]] = 0
        for entity in range(2):
            filters = kernel[1, :features, entity::2]
            # One power iteration. Eigenvectors would change sign with the devices' rounding.
            left, _, right = np.linalg.svd(covariance @ filters, full_matrices=False)
            variances, axes = np.linalg.eigh(left.T @ covariance @ left)
            turned = left @ (axes * variances ** (-WHITENING / 2)) @ axes.T @ right
            filters[:] = SPREAD * turned / np.sqrt((covariance @ turned * turned).sum(0).mean())
        kernel[1, features:] *= kernel[1, features:] == -MUTING
        window.kernel[...] = jnp.asarray(np.concatenate(kernel))
        centre = entities.mean(axis=0) @ kernel[1, :features]
        window.bias = nnx.Param(jnp.asarray(OFFSET - centre))

    def __call__(
        self, words: Float[Array, "rows width features"], rows: Rows
    ) -> Float[Array, "rows width filters"]:
        positions = [
            table(jnp.clip(distance, -self.max_distance, self.max_distance) + self.max_distance)
            for table, distance in ((self.to_head, rows.to_head), (self.to_tail, rows.to_tail))
        ]
        return jax.nn.relu(self.conv(jnp.concatenate([words, *positions], axis=-1), rows.sentence))
