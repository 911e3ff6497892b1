"""Task-aware feature composition (equations 16 to 23)."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float

from tfc_jax.models.cnn import SegmentConv
from tfc_jax.models.linear import identity

Mode = Literal["none", "concat", "gate", "combine"]
MODES = get_args(Mode)

Vectors = Float[Array, "*batch #ways features"]


class TaskEmbedding(nnx.Module):
    """Convolves over the prototypes and keeps each filter's maximum (16)."""

    def __init__(self, features: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.conv = SegmentConv(features, size, rngs=rngs)

    def __call__(
        self, query: Vectors, prototypes: Vectors, present: Bool[ArrayLike, "*#batch #ways"]
    ) -> Float[Array, "*batch 1 size"]:
        # Nearest first, so that the order in which the classes are listed cannot matter.
        distance = jnp.where(present, jnp.square(query - prototypes).sum(axis=-1), jnp.inf)
        order = jnp.argsort(distance)
        real = jnp.take_along_axis(distance, order, axis=-1) != jnp.inf
        x = self.conv(jnp.take_along_axis(prototypes, order[..., None], axis=-2), real)
        return x.max(axis=-2, keepdims=True, where=real[..., None], initial=-jnp.inf)


class Composition(nnx.Module):
    """`(query, prototypes) -> (query, prototypes)`, each composed with the task embedding.

    The query has one vector, or one per class. The results have `out_features` features.
    Classes that are not `present` are padding, and change nothing.
    """

    def __init__(self, mode: Mode, features: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.mode = mode
        self.out_features = {
            "none": features,
            "concat": features + size,
            "gate": size,
            "combine": size,
        }[mode]
        if mode != "none":
            self.task_embedding = TaskEmbedding(features, size, rngs=rngs)
        if mode in ("gate", "combine"):
            # W2 or W3. A random one would lose much of what tells unseen relations apart.
            self.project = nnx.Linear(
                features, size, use_bias=False, kernel_init=identity, rngs=rngs
            )
        if mode == "combine":
            self.gate = nnx.Linear(  # It starts nearly open.
                2 * size,
                size,
                kernel_init=nnx.initializers.normal(0.1 / (2 * size) ** 0.5),
                bias_init=nnx.initializers.constant(2.0),
                rngs=rngs,
            )

    def __call__(
        self, query: Vectors, prototypes: Vectors, present: Bool[ArrayLike, "*#batch #ways"] = True
    ) -> tuple[Vectors, Vectors]:
        if self.mode == "none":
            return query, prototypes
        task = self.task_embedding(query, prototypes, present)
        return self._compose(query, task), self._compose(prototypes, task)

    def _compose(self, x: Vectors, task: Float[Array, "*batch 1 size"]) -> Vectors:
        batch = jnp.broadcast_shapes(x.shape[:-1], task.shape[:-1])
        x, task = (jnp.broadcast_to(v, (*batch, v.shape[-1])) for v in (x, task))
        if self.mode == "concat":
            return jnp.concatenate([x, task], axis=-1)
        x = jax.nn.relu(self.project(x))
        if self.mode == "gate":  # 17 to 19
            return jax.nn.sigmoid(task) * x
        gate = jax.nn.sigmoid(self.gate(jnp.concatenate([x, task], axis=-1)))  # 22, 23
        return gate * x + (1 - gate) * jax.nn.relu(task)  # 20, 21
