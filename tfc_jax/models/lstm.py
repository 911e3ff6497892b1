"""An LSTM over packed rows."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

Carry = tuple[Float[Array, "batch units"], Float[Array, "batch units"]]


class PackedLstm(nnx.Module):
    """An LSTM that starts afresh at each sentence. Its gates: input, forget, cell, output."""

    def __init__(self, features: int, units: int, *, reverse: bool, rngs: nnx.Rngs) -> None:
        self.units = units
        self.reverse = reverse
        inputs = nnx.initializers.lecun_normal()(rngs.params(), (features, 4 * units))
        recurrent = nnx.initializers.orthogonal()(rngs.params(), (units, 4 * units))
        self.kernel = nnx.Param(jnp.concatenate([inputs, recurrent]))
        self.bias = nnx.Param(jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), units))

    def __call__(
        self, x: Float[Array, "width batch features"], sentence: Int[Array, "width batch"]
    ) -> Float[Array, "width batch units"]:
        # sigmoid(z) = tanh(z / 2) / 2 + 1 / 2, so one tanh serves all four gates.
        scale = jnp.repeat(jnp.array([0.5, 0.5, 1.0, 0.5]), self.units)
        kernel, bias = self.kernel[...] * scale, self.bias[...] * scale

        def step(carry: Carry, inputs: tuple[Array, Array]) -> tuple[Carry, Array]:
            token, continues = inputs
            hidden, cell = (state * continues for state in carry)
            gates = jnp.tanh(jnp.concatenate([token, hidden], axis=-1) @ kernel + bias)
            write, keep, value, read = jnp.split(gates * scale + (1 - scale), 4, axis=-1)
            cell = keep * cell + write * value
            hidden = read * jnp.tanh(cell)
            return (hidden, cell), hidden

        continues = sentence == jnp.roll(sentence, -1 if self.reverse else 1, axis=0)
        zeros = jnp.zeros((x.shape[1], self.units))
        inputs = (x, continues[..., None].astype(x.dtype))
        return jax.lax.scan(step, (zeros, zeros), inputs, reverse=self.reverse)[1]
