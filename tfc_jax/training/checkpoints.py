"""Orbax checkpoints of the latest and the best state."""

import contextlib
from pathlib import Path
from typing import Any, Self

from orbax.checkpoint import v1 as ocp

from tfc_jax.errors import UserError


class Checkpoints:
    """Saves named trees by step. A save is atomic, and an old step goes only after it is done."""

    def __init__(self, folder: Path) -> None:
        policies = ocp.training.preservation_policies
        best = policies.BestN(get_metric_fn=_score, n=1, keep_checkpoints_without_metrics=False)
        self._folder = folder
        self._checkpointer = ocp.training.Checkpointer(
            folder.resolve(),
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # Closing would raise a failed save's error again, in the place of our message.
        with contextlib.suppress(*[Exception] * bool(failure)):
            self._checkpointer.close()

    @property
    def latest_step(self) -> int:
        """0 if nothing is saved."""
        return max((checkpoint.step for checkpoint in self._checkpointer.checkpoints), default=0)

    @property
    def best_step(self) -> int:
        """The step with the best validation score, or the latest if none has a score yet."""
        scored = [(_score(c.metrics), c.step) for c in self._checkpointer.checkpoints if c.metrics]
        return max(scored)[1] if scored else self.latest_step

    def save(self, step: int, trees: dict[str, Any], score: float | None) -> None:
        metrics = None if score is None else {"score": score}
        try:
            self._checkpointer.save_checkpointables(step, trees, metrics=metrics)
        except Exception as error:  # Orbax passes on whatever its storage layer raises.
            raise UserError(
                f"{self._folder}: step {step} could not be saved: {_cause(error)}. "
                "Once there is room, the same command resumes from the last checkpoint."
            ) from None

    def load(self, step: int, like: dict[str, Any]) -> dict[str, Any]:
        """Loads trees with the shapes and the placement of `like`, whatever devices saved them."""
        try:
            return self._checkpointer.load_checkpointables(step, like)
        except Exception as error:
            raise UserError(
                f"{self._folder / str(step)}: the checkpoint cannot be read: {_cause(error)}. "
                "Without that folder, the run goes on from the checkpoint before it, or afresh."
            ) from None


def _cause(error: Exception) -> str:
    return (str(error).splitlines() or [repr(error)])[0][:200]


def _score(metrics: Any) -> float:
    return metrics["score"]
