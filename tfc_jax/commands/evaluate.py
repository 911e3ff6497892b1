"""`tfc eval` for a run or a saved model: on episodes, or by domain."""

import logging
from pathlib import Path

from ml_collections import ConfigDict

from tfc_jax import devices, storage
from tfc_jax.bundle import Bundle, SavedModel, inventory_in
from tfc_jax.commands.train import restore_best
from tfc_jax.config import hold_to_ways, template
from tfc_jax.errors import UserError
from tfc_jax.experiments.setup import build, experiment_for
from tfc_jax.reports.results import Result
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.workdir import Workdir

log = logging.getLogger(__name__)


def restore(workdir: Workdir, own_data: bool = True) -> tuple[Bundle, ConfigDict]:
    """A run's best checkpoint, and its config."""
    record = workdir.record()
    config = ConfigDict(record["config"])
    bundle = build(config, record["encoder"].get("revision"), inventory_in(record))
    if own_data and not config.data.validation:
        # From a changed file, sentences that it trained on would be held out this time.
        workdir.check_data(experiment_for(config)(bundle, config).digests)
    with Checkpoints(workdir.checkpoints) as checkpoints:
        if not checkpoints.latest_step:
            raise UserError(f"{workdir.path} has no checkpoint yet")
        restore_best(bundle, checkpoints)
    saved = SavedModel.read(workdir.model) if workdir.model.exists() else None
    if saved and saved.step == bundle.step:
        bundle.fitted = saved.fitted
    else:
        bundle.fitted = {}
        log.warning("The run has not ended, so this model is before its final fitting.")
    return bundle, config


def evaluate_run(
    workdir: Workdir, data: str | None, descriptions: Path | None, context: int = 0
) -> list[Result]:
    """Scores a run's best checkpoint on `data`, or on the splits that the run reports."""
    return _evaluate(*restore(workdir, own_data=not data), data, descriptions, context)


def evaluate_model(
    model: str, data: str, descriptions: Path | None, context: int = 0
) -> list[Result]:
    """Scores a saved model on `data`, in the settings of its kind's shipped config."""
    bundle = Bundle.load(storage.model_folder(model), devices.announce("auto"))
    config = template(bundle.config.kind)
    if bundle.config.kind == "gnn":
        hold_to_ways(config, bundle.config.head.ways)
    return _evaluate(bundle, config, data, descriptions, context)


def _evaluate(
    bundle: Bundle, config: ConfigDict, data: str | None, descriptions: Path | None, context: int
) -> list[Result]:
    if descriptions and bundle.inventory:
        raise UserError("a multi-domain model has fixed labels, so it takes no --descriptions")
    if descriptions:
        config.data.descriptions = str(descriptions)
    return experiment_for(config).evaluate(bundle.use_context(context), config, data)
