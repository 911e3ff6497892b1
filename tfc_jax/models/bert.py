"""BERT and RoBERTa over packed rows, built from weights under their Hugging Face names."""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from tfc_jax.compilation import compiled
from tfc_jax.data.packing import Rows
from tfc_jax.data.tokens import NUM_ROLES
from tfc_jax.models.linear import (
    Hidden,
    PretrainedLinear,
    along,
    feature_axis,
    pretrained_weight,
    zeros,
)

States = Float[Array, "rows width features"]
Numbers = Int[ArrayLike, "rows width"]
Visible = Bool[ArrayLike, "rows width width"]  # what each token attends to
Wanted = Int[Array, "rows count"]  # the places of the only tokens whose output is read


class PretrainedNorm(nnx.Module):
    def __init__(self, scale: np.ndarray, bias: np.ndarray, epsilon: float, trains: bool) -> None:
        self.scale = pretrained_weight(scale, trains)
        self.bias = pretrained_weight(bias, trains)
        self.epsilon = epsilon

    def __call__(self, x: Hidden, axis: int) -> Hidden:
        x -= x.mean(axis, keepdims=True)
        x *= jax.lax.rsqrt(jnp.square(x).mean(axis, keepdims=True) + self.epsilon)
        return x * along(axis, self.scale[...]) + along(axis, self.bias[...])


class BertLayer(nnx.Module):
    def __init__(
        self,
        prefix: str,
        linear: Callable[[str], PretrainedLinear],
        norm: Callable[[str], PretrainedNorm],
        num_heads: int,
    ) -> None:
        self.num_heads = num_heads
        self.query = linear(f"{prefix}.attention.self.query")
        self.key = linear(f"{prefix}.attention.self.key")
        self.value = linear(f"{prefix}.attention.self.value")
        self.mix = linear(f"{prefix}.attention.output.dense")
        self.attention_norm = norm(f"{prefix}.attention.output.LayerNorm")
        self.expand = linear(f"{prefix}.intermediate.dense")
        self.contract = linear(f"{prefix}.output.dense")
        self.output_norm = norm(f"{prefix}.output.LayerNorm")

    def __call__(self, x: Hidden, visible: Visible, wanted: Wanted | None = None) -> Hidden:
        """The new states of the `wanted` tokens, or of all."""
        # One compilation serves every layer, which makes the first answer quick.
        return compiled(BertLayer._run, self.query.dtype == np.float32)(self, x, visible, wanted)

    def _run(self, x: Hidden, visible: Visible, wanted: Wanted | None) -> Hidden:
        axis, context, rows = self.query.axis, x, jnp.shape(visible)[0]
        if wanted is not None:
            places = jnp.arange(rows)[:, None], wanted
            x, visible = _flat(_in_rows(x, rows, axis)[places], axis), jnp.asarray(visible)[places]
        projected = self.query(x), self.key(context), self.value(context)
        query, key, value = (_in_rows(y, rows, axis) for y in projected)
        attended = _flat(attend(query, key, value, visible, self.num_heads), axis)
        x = self.attention_norm(x + self.mix(attended), axis)
        return self.output_norm(x + self.contract(gelu(self.expand(x))), axis)


def _flat(x: States, axis: int) -> Hidden:
    return jnp.moveaxis(x.reshape(-1, x.shape[2]), 1, axis)


def _in_rows(x: Hidden, rows: int, axis: int) -> States:
    return jnp.moveaxis(x, axis, 1).reshape(rows, -1, x.shape[axis])


def attend(query: States, key: States, value: States, visible: Visible, heads: int) -> States:
    shape = query.shape
    # With the heads outermost, each is copied from one stretch of memory if features come first.
    query, key, value = (
        jnp.moveaxis(x.reshape(*x.shape[:2], heads, -1), 2, 0) for x in (query, key, value)
    )
    scores = (query / query.shape[-1] ** 0.5) @ key.mT + jnp.where(visible, 0, -1e9)
    # The softmax's division comes last, where the array is smaller.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    attended = (weights @ value) / weights.sum(axis=-1, keepdims=True)
    return jnp.moveaxis(attended, 0, 2).reshape(shape)


@jax.checkpoint  # To compute it again costs less than to keep its parts for the backward pass.
def gelu(x: Hidden) -> Hidden:
    # The exact form, through erf: jax.nn.gelu goes through erfc, which is slower on a CPU.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


class Bert(nnx.Module):
    """The encoder, plus a learned vector for each token role that starts at zero.

    Nothing trains in the lowest `frozen_layers`, so the role vectors are added above them.
    With `lora_rank` 0 every other weight trains. `dtype` is that of the linear layers' products.
    Without `rngs` the adapters start at zero, to be replaced by saved ones.
    """

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        *,
        num_layers: int,
        num_heads: int,
        epsilon: float,
        first_position: int,
        frozen_layers: int,
        lora_rank: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs | None,
    ) -> None:
        def trains(depth: int) -> bool:
            return depth >= frozen_layers and not lora_rank

        def linear(depth: int, name: str) -> PretrainedLinear:
            return PretrainedLinear(
                weights[f"{name}.weight"],
                weights[f"{name}.bias"],
                trains=trains(depth),
                lora_rank=lora_rank * (depth >= frozen_layers),
                dtype=dtype,
                rngs=rngs,
            )

        def norm(depth: int, name: str) -> PretrainedNorm:
            scale, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            return PretrainedNorm(scale, bias, epsilon, trains(depth))

        words = weights["embeddings.word_embeddings.weight"]
        positions = weights["embeddings.position_embeddings.weight"][first_position:]
        # Every token has type 0, so that vector can join the position table.
        positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
        self.features, self.frozen_layers = words.shape[1], frozen_layers
        self.axis = feature_axis(dtype)
        self.words = pretrained_weight(words, trains(0))
        self.positions = pretrained_weight(positions, trains(0))
        self.roles = zeros(NUM_ROLES, self.features)
        self.norm = norm(0, "embeddings.LayerNorm")
        self.layers = nnx.List(
            BertLayer(f"encoder.layer.{n}", partial(linear, n), partial(norm, n), num_heads)
            for n in range(num_layers)
        )

    def __call__(self, rows: Rows, skip_top: int = 0, wanted: Wanted | None = None) -> States:
        words, visible = _look_up(self.words, rows)
        return self.contextualise(words, rows.roles, rows.position, visible, skip_top, wanted)

    def contextualise(
        self,
        words: States,
        roles: Numbers,
        position: Numbers,
        visible: Visible,
        skip_top: int = 0,
        wanted: Wanted | None = None,
    ) -> States:
        """The encoder from the word vectors on. Tokens that are not `wanted` get zeros."""
        parts = [] if self.frozen_layers else [(self.roles, roles)]
        x = _start(words, [*parts, (self.positions, position)], self.norm, self.axis)
        layers = list(self.layers)[: len(self.layers) - skip_top]
        for depth, layer in enumerate(layers):
            x = _add(x, self.roles, roles, self.axis) if 0 < depth == self.frozen_layers else x
            x = layer(x, visible, wanted if layer is layers[-1] else None)
        return _finish(x, words, wanted, self.axis)


def same(groups: Numbers) -> Bool[Array, "rows width width"]:
    return jnp.expand_dims(groups, 2) == jnp.expand_dims(groups, 1)


@jax.jit
def _look_up(words: nnx.Variable, rows: Rows) -> tuple[States, Visible]:
    return words[...][rows.ids], same(rows.sentence)


@jax.jit(static_argnames="axis")
def _add(x: Hidden, table: nnx.Variable, numbers: Numbers, axis: int) -> Hidden:
    # A product, since a look-up's gradient would need a transposed copy of the states.
    chosen = jax.nn.one_hot(jnp.ravel(numbers), len(table[...]))
    layout = "tf" if axis else "ft"
    return x + jnp.einsum(f"tn,nf->{layout}", chosen, table[...], precision="highest")


@jax.jit(static_argnames="axis")
def _start(
    words: States, parts: list[tuple[nnx.Variable, Numbers]], norm: PretrainedNorm, axis: int
) -> Hidden:
    for table, numbers in parts:
        words += table[...][numbers]
    return norm(_flat(words, axis), axis)


@jax.jit(static_argnames="axis")
def _finish(x: Hidden, words: States, wanted: Wanted | None, axis: int) -> States:
    x = _in_rows(x, len(words), axis)
    if wanted is None:
        return x
    return jnp.zeros_like(words).at[jnp.arange(len(x))[:, None], wanted].set(x)
