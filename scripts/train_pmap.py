"""Trains the same model on the same loss under plain `jax.pmap`, and prints each step's loss.

    python scripts/train_pmap.py --config=demo --config.train.batch_size=4

It takes the configs and overrides that `tfc` takes. It runs on one host and saves nothing.
"""

import sys
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict

from tfc_jax import devices
from tfc_jax.config import load_config
from tfc_jax.experiments.setup import build, experiment_for, make_trainer
from tfc_jax.main import command_line, parse
from tfc_jax.training.step import Batch, Metrics


def losses(config: ConfigDict) -> Iterator[float]:
    bundle = build(config)
    trainer = make_trainer(bundle, experiment_for(config)(bundle, config).task, config)
    count = jax.local_device_count()

    @partial(jax.pmap, axis_name="devices")
    def step(state: PyTree, frozen: PyTree, batch: Batch) -> tuple[PyTree, Metrics]:
        # The batch's weights sum to 1 over all devices, so the devices' sums add up to a mean.
        grads, metrics = jax.lax.psum(trainer.gradients(state["params"], frozen, batch), "devices")
        return trainer.update(state, grads), metrics

    def copies(tree: PyTree) -> PyTree:
        return jax.pmap(lambda x: x)(jax.tree.map(lambda x: np.stack([x] * count), tree))

    state, frozen = copies((trainer.state, trainer.frozen))
    for number in range(1, trainer.config.steps + 1):
        if number == trainer.head_delay + 1:
            trainer.state = devices.replicate(jax.tree.map(lambda x: np.asarray(x)[0], state))
            trainer.prepare(number)
            state = copies(trainer.state)
        batch = jax.tree.map(lambda x: np.stack(np.split(x, count, axis=1)), trainer.batch(number))
        state, metrics = step(state, frozen, batch)
        yield float(np.asarray(metrics["loss"])[0])


if __name__ == "__main__":
    options, overrides = parse(sys.argv[1:])
    with command_line():
        for number, loss in enumerate(losses(load_config(options.config, overrides)), start=1):
            print(f"step {number} loss {loss:.6f}", flush=True)
