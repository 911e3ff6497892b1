"""An LSTM over packed rows."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tfc_jax.models.linear import matmul

Carry = tuple[Float[Array, "batch units"], Float[Array, "batch units"]]


class PackedLstm(nnx.Module):
    """An LSTM that starts afresh at each sentence. Its gates: input, forget, cell, output."""

    def __init__(
        self, copied: Float[Array, "features units"], *, reverse: bool, rngs: nnx.Rngs
    ) -> None:
        """At first it remembers little, and passes on the `copied` part of its input."""
        features, self.units = copied.shape
        self.reverse = reverse
        inputs = nnx.initializers.lecun_normal()(rngs.params(), (features, 4 * self.units))
        recurrent = nnx.initializers.orthogonal()(rngs.params(), (self.units, 4 * self.units))
        kernel = 0.1 * jnp.concatenate([inputs, recurrent])
        cell = slice(2 * self.units, 3 * self.units)
        self.kernel = nnx.Param(kernel.at[:features, cell].add(0.7 * copied))
        self.bias = nnx.Param(jnp.repeat(jnp.array([2.0, -2.0, 0.0, 2.0]), self.units))

    def __call__(
        self,
        x: Float[Array, "width batch features"],
        sentence: Int[Array, "width batch"],
        dtype: DTypeLike,
        training: bool = False,
    ) -> Float[Array, "width batch units"]:
        # sigmoid(z) = tanh(z / 2) / 2 + 1 / 2, so one tanh serves all four gates.
        scale = jnp.repeat(jnp.array([0.5, 0.5, 1.0, 0.5]), self.units)
        kernel, bias = self.kernel[...] * scale, self.bias[...] * scale
        # The inputs' gradients are quicker in one product. Otherwise, storing it costs more.
        projects_first = training and jnp.dtype(dtype) == jnp.float32
        if projects_first:
            x, kernel = matmul(x, kernel[: -self.units], dtype) + bias, kernel[-self.units :]

        @partial(jax.checkpoint, prevent_cse=False)  # Quicker than storing the gates.
        def step(carry: Carry, inputs: tuple[Array, Array]) -> tuple[Carry, Array]:
            token, continues = inputs
            hidden, cell = (state * continues for state in carry)
            if projects_first:
                gates = jnp.tanh(matmul(hidden, kernel, dtype) + token)
            else:
                both = jnp.concatenate([token, hidden.astype(dtype)], axis=-1)
                gates = jnp.tanh(matmul(both, kernel, dtype) + bias)
            write, keep, value, read = jnp.split(gates * scale + (1 - scale), 4, axis=-1)
            cell = keep * cell + write * value
            hidden = read * jnp.tanh(cell)
            return (hidden, cell), hidden

        continues = sentence == jnp.roll(sentence, -1 if self.reverse else 1, axis=0)
        zeros = jnp.zeros((x.shape[1], self.units))
        inputs = (x.astype(dtype), continues[..., None])
        return jax.lax.scan(step, (zeros, zeros), inputs, reverse=self.reverse)[1]
