"""A pretrained linear layer, with LoRA, and with products in bfloat16 or int8."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

# The states between layers: [tokens, features], or [features, tokens]. See `feature_axis`.
Hidden = Float[Array, "_ _"]


class Frozen(nnx.Variable):
    """A pretrained weight that does not train, and so is left out of checkpoints."""


def pretrained_weight(value: np.ndarray, trains: bool) -> nnx.Variable:
    return (nnx.Param if trains else Frozen)(jax.device_put(np.asarray(value, np.float32)))


def zeros(*shape: int) -> nnx.Param:
    return nnx.Param(jax.device_put(np.zeros(shape, np.float32)))  # jnp.zeros would compile.


def identity(key: Array, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An initialiser for a layer that starts by passing its input on.

    Further outputs get its negative, so that a ReLU after the layer loses nothing.
    """
    inputs, outputs = shape
    return jnp.eye(inputs, outputs, dtype=dtype) - jnp.eye(inputs, outputs, inputs, dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(
    x: Float[Array, "*batch in"], kernel: Float[Array, "in out"], dtype: DTypeLike
) -> Float[Array, "*batch out"]:
    """Multiplies in `dtype` and sums in float32, in the backward pass too."""
    return jnp.dot(x.astype(dtype), kernel.astype(dtype), preferred_element_type=jnp.float32)


def _forward(x: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    return matmul(x, kernel, dtype), (x, kernel)


def _backward(dtype: DTypeLike, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = saved
    inputs, outputs = kernel.shape
    x, flat = x.reshape(-1, inputs), gradient.reshape(-1, outputs)
    # A transposed copy is slow on a CPU, so make it of the narrower operand: LoRA's is tiny.
    if inputs <= outputs:
        kernel_gradient = matmul(_transposed(x.astype(dtype)), flat, dtype)
    else:
        kernel_gradient = matmul(_transposed(flat.astype(dtype)), x, dtype).T
    operands = gradient.astype(dtype), kernel.astype(dtype)
    x_gradient = jnp.inner(*operands, preferred_element_type=jnp.float32)
    return x_gradient.astype(x.dtype), kernel_gradient.astype(kernel.dtype)


def _transposed(x: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """A real copy: given a mere `x.T`, XLA's CPU backend multiplies in float32."""
    return jax.lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])


matmul.defvjp(_forward, _backward)


@jax.custom_vjp
def _left_product(
    kernel: Float[Array, "out in"], x: Float[Array, "in tokens"]
) -> Float[Array, "out tokens"]:
    """`kernel @ x`, with a backward pass that transposes nothing large."""
    return kernel @ x


def _left_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    kernel, x = saved
    # The larger operand goes on the left, and the barrier keeps XLA from exchanging them.
    widens = len(gradient) >= len(x)
    product = jax.lax.optimization_barrier(jnp.inner(*((gradient, x) if widens else (x, gradient))))
    return product if widens else product.T, kernel.T @ gradient


_left_product.defvjp(lambda kernel, x: (kernel @ x, (kernel, x)), _left_backward)


def feature_axis(dtype: DTypeLike) -> int:
    """In float32 the features come first, which makes the weights each product's left operand.

    A CPU multiplies faster that way round, above all for a short sentence.
    """
    return 0 if jnp.dtype(dtype) == jnp.float32 else 1


def along(axis: int, vector: Float[Array, " features"]) -> Array:
    """The vector, shaped to broadcast against `Hidden`."""
    return jnp.expand_dims(vector, 1 - axis)


class PretrainedLinear(nnx.Module):
    """`x W + b`, plus the low-rank update `x A B` (Hu et al. 2022) when `lora_rank` is above 0.

    The features of its input and output lie along `feature_axis(dtype)`. With a `dtype` of int8
    it computes in float32 until it is folded.
    """

    def __init__(
        self,
        weight: Float[np.ndarray, "out in"],
        bias: Float[np.ndarray, " out"],
        *,
        trains: bool,
        lora_rank: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs | None,
    ) -> None:
        outputs, inputs = weight.shape
        self.folds_to_int8 = jnp.dtype(dtype) == jnp.int8
        self.dtype = jnp.dtype(jnp.float32 if self.folds_to_int8 else dtype)
        self.adapted, self.axis = lora_rank > 0, feature_axis(dtype)
        self.outputs_first = self.axis == 0 and not trains  # A saved kernel is always [in, out].
        kernel = weight if self.outputs_first else weight.T
        self.bias = pretrained_weight(bias, trains)
        self.kernel = (
            pretrained_weight(kernel, trains)
            if trains
            else Frozen(jax.device_put(kernel.astype(self.dtype, copy=False)))
        )
        if self.adapted:
            self.down, self.up = zeros(inputs, lora_rank), zeros(lora_rank, outputs)
            if rngs is not None:
                self.down[...] = jax.random.normal(rngs.params(), self.down.shape) / inputs**0.5

    def __call__(self, x: Hidden) -> Hidden:
        if self.axis == 0:
            return self._from_left(x)
        if self.dtype == jnp.int8:
            whole, steps = _in_int8(x, axis=-1)
            y = jnp.dot(whole, self.kernel[...], preferred_element_type=jnp.int32)
            return y * steps * self.steps[...] + self.bias[...]
        y = matmul(x, self.kernel[...], self.dtype) + self.bias[...]
        if self.adapted:
            y += matmul(matmul(x, self.down[...], self.dtype), self.up[...], self.dtype)
        return y

    def _from_left(self, x: Float[Array, "in tokens"]) -> Float[Array, "out tokens"]:
        kernel = self.kernel[...] if self.outputs_first else self.kernel[...].T
        y = _left_product(kernel, x) + self.bias[...][:, None]
        if self.adapted:
            y += _left_product(self.up[...].T, _left_product(self.down[...].T, x))
        return y

    def fold(self) -> None:
        """Readies it for inference. Adding the update to the kernel saves two products."""
        if self.adapted:
            parts = self.kernel.get_value(), self.down[...], self.up[...]
            self.kernel = Frozen(_fold(*parts, self.outputs_first))
            self.adapted = False
            del self.down, self.up
        if self.folds_to_int8:
            self.kernel, self.steps = map(Frozen, _in_int8(self.kernel.get_value(), axis=0))
            self.dtype, self.folds_to_int8 = jnp.dtype(jnp.int8), False
        elif self.axis == 0 and not self.outputs_first:
            self.kernel, self.outputs_first = Frozen(self.kernel.get_value().T), True


@jax.jit(static_argnames="axis")
def _in_int8(x: Array, axis: int) -> tuple[Array, Array]:
    """Whole numbers, and their step. Each token has its own, so other tokens cannot affect it."""
    steps = jnp.abs(x).max(axis=axis, keepdims=True) / 127 + 1e-12
    return jnp.round(x / steps).astype(jnp.int8), steps


@jax.jit(static_argnames="outputs_first")
def _fold(kernel: Array, down: Array, up: Array, outputs_first: bool) -> Array:
    return (kernel + (up.T @ down.T if outputs_first else down @ up)).astype(kernel.dtype)


def folded[Model: nnx.Module](model: Model) -> Model:
    """A copy of the model for inference, with every LoRA update folded in."""
    model = nnx.clone(model)
    for _, module in list(nnx.iter_modules(model)):
        if isinstance(module, PretrainedLinear):
            module.fold()
    return model
