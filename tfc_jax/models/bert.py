"""BERT and RoBERTa over packed rows, built from weights under their Hugging Face names."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from tfc_jax.data.packing import Rows
from tfc_jax.data.tokens import NUM_ROLES
from tfc_jax.models.linear import PretrainedLinear, pretrained_weight, zeros

States = Float[Array, "rows width features"]


class PretrainedNorm(nnx.Module):
    def __init__(self, scale: np.ndarray, bias: np.ndarray, epsilon: float, lora_rank: int) -> None:
        self.scale = pretrained_weight(scale, lora_rank)
        self.bias = pretrained_weight(bias, lora_rank)
        self.epsilon = epsilon

    def __call__(self, x: States) -> States:
        x -= x.mean(axis=-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + self.epsilon)
        return x * self.scale[...] + self.bias[...]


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

    @jax.jit  # One compilation serves every layer, which makes the first answer quick.
    def __call__(self, x: States, sentence: Int[ArrayLike, "rows width"]) -> States:
        visible = jnp.equal(*(jnp.expand_dims(sentence, axes) for axes in ((1, 3), (1, 2))))
        query, key, value = (
            project(x).reshape(*x.shape[:2], self.num_heads, -1).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        scores = (query / query.shape[-1] ** 0.5) @ key.mT
        attended = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ value
        x = self.attention_norm(x + self.mix(attended.swapaxes(1, 2).reshape(x.shape)))
        return self.output_norm(x + self.contract(gelu(self.expand(x))))


def gelu(x: States) -> States:
    # The exact form, through erf: jax.nn.gelu goes through erfc, which is slower on a CPU.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


class Bert(nnx.Module):
    """The encoder, plus a learned vector for each token role that starts at zero.

    With `lora_rank` 0 every weight trains. `dtype` is that of the linear layers' products.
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
        lora_rank: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs | None,
    ) -> None:
        def linear(name: str) -> PretrainedLinear:
            weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            return PretrainedLinear(weight, bias, lora_rank=lora_rank, dtype=dtype, rngs=rngs)

        def norm(name: str) -> PretrainedNorm:
            return PretrainedNorm(
                weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon, lora_rank
            )

        words = weights["embeddings.word_embeddings.weight"]
        positions = weights["embeddings.position_embeddings.weight"][first_position:]
        # Every token has type 0, so that vector can join the position table.
        positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
        self.features = words.shape[1]
        self.words = pretrained_weight(words, lora_rank)
        self.positions = pretrained_weight(positions, lora_rank)
        self.roles = zeros(NUM_ROLES, self.features)
        self.norm = norm("embeddings.LayerNorm")
        self.layers = nnx.List(
            BertLayer(f"encoder.layer.{number}", linear, norm, num_heads)
            for number in range(num_layers)
        )

    def __call__(self, rows: Rows, skip_top: int = 0) -> States:
        x = _embed(self.words, self.positions, self.roles, self.norm, rows)
        for layer in list(self.layers)[: len(self.layers) - skip_top]:
            x = layer(x, rows.sentence)
        return x


@jax.jit
def _embed(
    words: nnx.Variable,
    positions: nnx.Variable,
    roles: nnx.Variable,
    norm: PretrainedNorm,
    rows: Rows,
) -> States:
    return norm(words[...][rows.ids] + positions[...][rows.position] + roles[...][rows.roles])
