"""The training loop."""

import logging
import math
from pathlib import Path

from flax import nnx

from tfc_jax.errors import UserError
from tfc_jax.progress import progress
from tfc_jax.training import devices
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.training.scalars import Scalars
from tfc_jax.training.step import Trainer

log = logging.getLogger(__name__)


def train(trainer: Trainer, checkpoints: Checkpoints, logs: Path) -> None:
    """Trains from the latest checkpoint up to the config's last step."""
    config = trainer.config
    if done := checkpoints.latest_step:
        trainer.state = checkpoints.load(done, trainer.state)
        log.info("Resuming after step %d of %d.", done, config.steps)

    steps = range(done + 1, config.steps + 1)
    with (
        Scalars(logs, done + 1) as scalars,
        progress(steps, "Training", total=config.steps, initial=done, unit="step") as bar,
    ):
        batch = trainer.batch(done + 1)
        for step in bar:
            pending = trainer.step(batch)
            batch = trainer.batch(step + 1)  # while the devices work
            metrics = {name: float(value) for name, value in pending.items()}
            if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
                kept = checkpoints.latest_step
                raise UserError(
                    f"training stopped at step {step}: not finite: {', '.join(broken)}. "
                    + (f"The checkpoint of step {kept} is kept. " if kept else "")
                    + "Try a lower train.embedder_rate and train.head_rate."
                )
            bar.set_postfix(loss=f"{metrics['loss']:.3f}", refresh=False)
            scalars.log(step, "train", metrics)

            score = None
            if step % config.validate_every == 0 or step == config.steps:
                score = trainer.task.validate(trainer.model)
                scalars.log(step, "validation", {"score": score})
                bar.clear()
                log.info("Step %d: validation score %.2f.", step, score)
            if score is not None or step % config.save_every == 0:
                checkpoints.save(step, trainer.state, score)


def restore_best(model: nnx.Module, checkpoints: Checkpoints) -> None:
    """Gives the model the parameters that did best in validation."""
    log.info("Using the checkpoint of step %d.", checkpoints.best_step)
    like = devices.replicate(nnx.as_pure(nnx.state(model, nnx.Param)))
    nnx.update(model, checkpoints.load(checkpoints.best_step, {"params": like})["params"])
