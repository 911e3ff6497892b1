"""The training loop."""

import contextlib
import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from flax import nnx
from ml_collections import ConfigDict

from tfc_jax import devices
from tfc_jax.errors import UserError
from tfc_jax.progress import progress
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.training.scalars import Scalars
from tfc_jax.training.step import Trainer

log = logging.getLogger(__name__)


def train(
    trainer: Trainer, validate: Callable[[Any], float], checkpoints: Checkpoints, logs: Path
) -> None:
    """Trains from the latest checkpoint to the last step, or until patience runs out.

    The best model `validate`s highest.
    """
    config = trainer.config
    if done := checkpoints.latest_step:
        trainer.state = checkpoints.load(done, trainer.state)
        log.info("Resuming after step %d of %d.", done, config.steps)

    steps = range(done + 1, config.steps + 1)
    scalars = Scalars(logs, done + 1)
    with (
        progress(steps, "Training", total=config.steps, initial=done, unit="step") as bar,
        _deferred_interrupts() as interrupted,
    ):
        batch = trainer.batch(done + 1)
        for step in bar:
            if step > trainer.head_delay + 1 and _is_stale(step - 1, config, checkpoints):
                bar.clear()
                log.info("Stopping: step %d is still the best.", checkpoints.best_step)
                return
            trainer.prepare(step)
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
            is_due = step % config.validate_every == 0 and step > trainer.head_delay
            if is_due or step == config.steps:
                score = validate(trainer.model)
                scalars.log(step, "validation", {"score": score})
                bar.clear()
                log.info("Step %d: validation score %.2f.", step, score)
            stop = interrupted.is_set()
            if stop or score is not None or step % config.save_every == 0:
                checkpoints.save(step, trainer.state, score)
            if stop:
                bar.clear()
                log.info("Step %d is saved. Run the same command to resume.", step)
                raise KeyboardInterrupt


def _is_stale(done: int, config: ConfigDict, checkpoints: Checkpoints) -> bool:
    """Whether the last `patience` validations have all failed to beat the best."""
    is_due = config.patience and done and done % config.validate_every == 0
    return bool(is_due) and done - checkpoints.best_step >= config.patience * config.validate_every


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """A first Ctrl-C or SIGTERM sets the event, and a second acts at once."""
    interrupted = threading.Event()
    # Several hosts would have to agree on the step, and only the main thread may handle signals.
    can_defer = jax.process_count() == 1 and threading.current_thread() is threading.main_thread()
    before = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if can_defer}

    def defer(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    for number in before:
        signal.signal(number, defer)
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def restore_best(model: nnx.Module, checkpoints: Checkpoints) -> None:
    """Gives the model the parameters that did best in validation."""
    log.info("Using the checkpoint of step %d.", checkpoints.best_step)
    like = devices.replicate(nnx.as_pure(nnx.state(model, nnx.Param)))
    nnx.update(model, checkpoints.load(checkpoints.best_step, {"params": like})["params"])
