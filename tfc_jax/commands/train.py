"""Training: from a config to checkpoints, a finished model and its results."""

import logging
from pathlib import Path

from jax.experimental.multihost_utils import sync_global_devices
from ml_collections import ConfigDict

from tfc_jax import devices, storage
from tfc_jax.bundle import Bundle
from tfc_jax.experiments.setup import build, experiment_for, make_trainer
from tfc_jax.reports.results import Result
from tfc_jax.training import loop
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.workdir import Workdir

log = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: Workdir) -> list[Result]:
    """Starts, resumes or extends a run, then saves and evaluates its best model."""
    with workdir.lock():
        earlier = workdir.check(config)
        bundle = build(config, earlier["encoder"].get("revision") if earlier else None)
        experiment = experiment_for(config)(bundle, config)
        if earlier:
            workdir.check_data(experiment.digests)
        trainer = make_trainer(bundle, experiment.task, config)

        sync_global_devices("checked")  # No host may still be reading the record.
        record = {"config": config.to_dict(), **bundle.origins(), "data": experiment.digests}
        _write(workdir.path, {workdir.record_file.name: storage.record_bytes(record)})
        log.info("Workdir: %s", workdir.path)
        with Checkpoints(workdir.checkpoints) as checkpoints:
            loop.train(trainer, experiment.validate, checkpoints, workdir.scalars)
            restore_best(bundle, checkpoints)

        experiment.finish()
        _write(workdir.model, bundle.files())
        results = experiment.results()
        _write(workdir.path, {"results.json": storage.json_bytes([r._asdict() for r in results])})
    return results


def restore_best(bundle: Bundle, checkpoints: Checkpoints) -> None:
    """The weights are rounded as in the saved model, so that both give the same answers."""
    loop.restore_best(bundle.model, checkpoints)
    bundle.assign(bundle.weights())
    bundle.step = checkpoints.best_step


def _write(folder: Path, files: dict[str, bytes]) -> None:
    if devices.is_lead():
        storage.write_files(folder, files)
