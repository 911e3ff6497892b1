"""MLMAN's local matching and aggregation (equations 8 to 12)."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tfc_jax.data.episodes import Side
from tfc_jax.data.packing import PADDING
from tfc_jax.models.linear import identity, matmul
from tfc_jax.models.lstm import PackedLstm


def align(
    tokens: Float[Array, "tokens features"],
    groups: Float[Array, "groups length features"],
    real: Bool[Array, "groups length"],
) -> Float[Array, "groups tokens features"]:
    """For each token, the attention-weighted sum of each group's real tokens (8 to 10)."""
    scores = jnp.einsum("tf,glf->gtl", tokens, groups)
    return jax.nn.softmax(jnp.where(real[:, None], scores, jnp.finfo(scores.dtype).min)) @ groups


def pool(
    x: Float[Array, "tokens groups features"], sentence: Int[Array, " tokens"], count: int
) -> Float[Array, "count groups 2*features"]:
    """Each sentence's maximum and mean (12), or zeros for a sentence with no tokens."""
    length = jax.ops.segment_sum(jnp.ones(len(x)), sentence, count)[:, None, None]
    largest = jnp.where(length > 0, jax.ops.segment_max(x, sentence, count), 0)
    mean = jax.ops.segment_sum(x, sentence, count) / jnp.maximum(length, 1)
    return jnp.concatenate([largest, mean], axis=-1)


class LocalMatching(nnx.Module):
    """Encodes every sentence on one side of an episode against every group on the other."""

    def __init__(
        self, features: int, units: int, dropout: float, dtype: DTypeLike, *, rngs: nnx.Rngs
    ) -> None:
        self.dtype = jnp.dtype(dtype)
        # W1 of equation 11 in two parts: a token's own share is the same for every group.
        # It starts by passing each token on unchanged, and each LSTM by copying half of that.
        self.own = nnx.Linear(features, features, use_bias=False, kernel_init=identity, rngs=rngs)
        self.matched = nnx.Linear(
            3 * features, features, kernel_init=nnx.initializers.zeros, rngs=rngs
        )
        self.dropout = nnx.Dropout(dropout)
        copied = jnp.eye(features, 2 * units)
        self.forward = PackedLstm(copied[:, ::2], reverse=False, rngs=rngs)
        self.backward = PackedLstm(copied[:, 1::2], reverse=True, rngs=rngs)

    def __call__(
        self,
        states: Float[Array, "tokens features"],
        side: Side,
        count: int,
        other: Side,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "count groups 4*units"]:
        """`count` is the number of sentences in `side`. A `key` turns dropout on."""
        sentence = jnp.asarray(side.sentence.T)  # time first, as the LSTM wants it
        own = states[side.tokens.T.ravel()]
        aligned = align(own, states[other.groups], jnp.asarray(other.groups != PADDING))
        # Three products, as joining their inputs first is slower on a CPU.
        compared = aligned, jnp.abs(aligned - own), aligned * own
        kernels = jnp.split(self.matched.kernel[...], 3)
        matched = sum(map(partial(matmul, dtype=self.dtype), compared, kernels, strict=True))
        x = jax.nn.relu(self.own(own) + self.matched.bias[...] + matched)  # type: ignore[index]
        x = self.dropout(x, deterministic=key is None, rngs=key).swapaxes(0, 1)

        tokens, groups, features = x.shape
        x, segments = x.reshape(len(sentence), -1, features), sentence.repeat(groups, axis=1)
        lstms = self.forward, self.backward
        x = jnp.dstack([lstm(x, segments, self.dtype, key is not None) for lstm in lstms])
        return pool(x.reshape(tokens, groups, -1), sentence.ravel(), count)
