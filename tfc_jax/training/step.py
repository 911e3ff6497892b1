"""One optimiser step over a global batch, on any number of devices."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from ml_collections import ConfigDict

from tfc_jax import devices
from tfc_jax.compilation import float32_options
from tfc_jax.data.packing import round_up

Metrics = dict[str, Float[Array, ""]]


class Task(Protocol):
    """What the loop needs to know about a problem."""

    @property
    def items_per_pass(self) -> float:
        """How many items hold about as much as the training data."""

    def sample(self, rng: np.random.Generator, number: int) -> PyTree:
        """The run's item of this number, such as an episode. Its shapes never change."""

    def loss(self, model: Any, item: Any, key: PRNGKeyArray) -> Metrics:
        """The item's `loss`, and anything else worth logging."""


class Batch(NamedTuple):
    """Every array starts with the axes (parts, items). Gradients accumulate over the parts."""

    items: PyTree
    weights: Float[np.ndarray, "parts items"]  # They sum to 1, and are 0 for padding.
    seeds: Int[np.ndarray, "parts items"]


def make_optimizer(config: ConfigDict, head_delay: int = 0) -> optax.GradientTransformation:
    """Clipping, then AdamW with warm-up and cosine decay. The head has a schedule of its own."""

    def adamw(peak: float, delay: int) -> optax.GradientTransformation:
        steps = config.steps - delay
        warmup = int(config.warmup * steps)
        active = optax.warmup_cosine_decay_schedule(
            peak / (warmup + 1), peak, warmup, steps, config.final_rate * peak
        )
        schedule = optax.join_schedules([optax.constant_schedule(0.0), active], [delay])
        return optax.adamw(schedule, weight_decay=config.weight_decay)

    def groups(params: PyTree) -> PyTree:
        return jax.tree.map_with_path(
            lambda path, _: "embedder" if path[0].key == "embedder" else "head", params
        )

    rates = {
        "embedder": adamw(config.embedder_rate, 0),
        "head": adamw(config.get("head_rate", 0), head_delay),
    }
    return optax.chain(optax.clip_by_global_norm(config.clip_norm), optax.partition(rates, groups))


class Trainer:
    """Holds the `state` that checkpoints save, `params` and `optimizer`, and advances it."""

    def __init__(self, model: nnx.Module, task: Task, config: ConfigDict, seed: int) -> None:
        self.task, self.config, self._seed = task, config, seed
        self._graph = nnx.graphdef(model)
        params = nnx.as_pure(nnx.state(model, nnx.Param))
        self.head_delay = int(config.get("head_delay", 0) * config.steps)
        self._optimizer = make_optimizer(config, self.head_delay)
        self.state = devices.replicate(
            {"params": params, "optimizer": self._optimizer.init(params)}
        )
        self.frozen = devices.replicate(nnx.state(model, nnx.Not(nnx.Param)))
        self._compiled_step = jax.jit(
            self._step,
            out_shardings=devices.replicated(),
            compiler_options=float32_options(),
        )

    @property
    def model(self) -> Any:
        return nnx.merge(self._graph, self.state["params"], self.frozen)

    def batch(self, step: int) -> Batch:
        """It depends on the seed and the step alone, so a resumed run draws the same one."""
        rng = np.random.default_rng([self._seed, step])
        size, parts = self.config.batch_size, self.config.accumulate
        items = [
            Batch(
                self.task.sample(rng, number),
                np.array(1 / size, np.float32),
                np.array(rng.integers(2**31), np.int32),
            )
            for number in range((step - 1) * size, step * size)
        ]
        batch = devices.stack(items, round_up(size, parts * jax.device_count()))
        batch.weights[size:] = 0
        return jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), batch)

    def prepare(self, step: int) -> None:
        """A chance to change the state before a step."""

    def step(self, batch: Batch) -> Metrics:
        """Starts a step, and returns without waiting for the devices."""
        self.state, metrics = self._compiled_step(
            self.state, self.frozen, devices.shard(batch, axis=1)
        )
        return metrics

    def gradients(self, params: PyTree, frozen: PyTree, batch: Batch) -> tuple[PyTree, Metrics]:
        """The batch's weighted sums of gradients and of metrics."""

        def loss(params: PyTree, part: Batch) -> tuple[Array, Metrics]:
            model = nnx.merge(self._graph, params, frozen)
            keys = jax.vmap(jax.random.key)(part.seeds)
            metrics = jax.vmap(partial(self.task.loss, model))(part.items, keys)
            metrics = {name: (values * part.weights).sum() for name, values in metrics.items()}
            return metrics["loss"], metrics

        def accumulate(total: PyTree, part: Batch) -> tuple[PyTree, Metrics]:
            grads, metrics = jax.grad(loss, has_aux=True)(params, part)
            return optax.tree.add(total, grads), metrics

        grads, metrics = jax.lax.scan(accumulate, optax.tree.zeros_like(params), batch)
        return grads, jax.tree.map(jnp.sum, metrics)

    def update(self, state: PyTree, grads: PyTree) -> PyTree:
        updates, optimizer = self._optimizer.update(grads, state["optimizer"], state["params"])
        return {"params": optax.apply_updates(state["params"], updates), "optimizer": optimizer}

    def _step(self, state: PyTree, frozen: PyTree, batch: Batch) -> tuple[PyTree, Metrics]:
        grads, metrics = self.gradients(state["params"], frozen, batch)
        state = self.update(state, grads)
        norms = {
            "gradient_norm": optax.tree.norm(grads),
            "weight_norm": optax.tree.norm(state["params"]),
        }
        return state, metrics | norms
