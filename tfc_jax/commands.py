"""What the commands do: train a config, and evaluate a run or a saved model."""

import logging
from dataclasses import asdict
from pathlib import Path

import jax
from jax.experimental.multihost_utils import sync_global_devices
from ml_collections import ConfigDict

from tfc_jax import pretrained, storage
from tfc_jax.bundle import Bundle
from tfc_jax.configs import fewrel
from tfc_jax.errors import UserError
from tfc_jax.reports.results import Result
from tfc_jax.tasks.evaluation import Evaluation
from tfc_jax.tasks.few_shot import FewShotTask
from tfc_jax.training import devices, loop
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.training.step import Trainer
from tfc_jax.workdir import Workdir

log = logging.getLogger(__name__)


def build(config: ConfigDict, revision: str | None = None) -> Bundle:
    """The config's untrained model, in the precision that suits the devices."""
    precision = devices.announce(config.precision)
    encoder, tokenizer = pretrained.resolve(config.model.encoder, revision)
    return Bundle.build(config.model, encoder, tokenizer, precision, config.seed)


def train(config: ConfigDict, workdir: Workdir) -> list[Result]:
    """Starts, resumes or extends a run, then saves and evaluates its best model."""
    lead = jax.process_index() == 0
    with workdir.lock():
        earlier = workdir.check(config)
        bundle = build(config, earlier["encoder"]["revision"] if earlier else None)
        corpora = {role: bundle.corpus(source) for role, source in config.data.items() if source}
        digests = {role: corpus.digest() for role, corpus in corpora.items()}
        if earlier and (
            changed := [config.data[r] for r in digests if digests[r] != earlier["data"][r]]
        ):
            raise UserError(
                f"{changed[0]} has changed since the run in {workdir.path} began; "
                "choose another --workdir"
            )
        task = FewShotTask(corpora.pop("train"), corpora["validation"], config)
        evaluations = [Evaluation(corpus, config.evaluation) for corpus in corpora.values()]

        sync_global_devices("checked")  # No host may still be reading the record.
        if lead:
            record = {
                "config": config.to_dict(),
                "encoder": asdict(bundle.encoder),
                "data": digests,
            }
            storage.write_record(workdir.record_file, record)
        log.info("Workdir: %s", workdir.path)
        with Checkpoints(workdir.checkpoints) as checkpoints:
            loop.train(
                Trainer(bundle.model, task, config.train, config.seed),
                checkpoints,
                workdir.path / "tensorboard",
            )
            loop.restore_best(bundle.model, checkpoints)
        if lead:
            bundle.save(workdir.path / "model")
        results = [result for evaluate in evaluations for result in evaluate(bundle.model)]
        if lead:
            storage.write_json(
                workdir.path / "results.json", [result._asdict() for result in results]
            )
    return results


def evaluate_run(workdir: Workdir, data: str | None) -> list[Result]:
    """Scores a run's best checkpoint on `data`, or on the splits that the run reports."""
    record = workdir.record()
    config = ConfigDict(record["config"])
    bundle = build(config, record["encoder"]["revision"])
    sources = [data] if data else filter(None, [config.data.validation, config.data.test])
    evaluations = [Evaluation(bundle.corpus(source), config.evaluation) for source in sources]
    with Checkpoints(workdir.checkpoints) as checkpoints:
        if not checkpoints.latest_step:
            raise UserError(f"{workdir.path} has no checkpoint yet")
        loop.restore_best(bundle.model, checkpoints)
    return [result for evaluate in evaluations for result in evaluate(bundle.model)]


def evaluate_model(folder: Path, data: str) -> list[Result]:
    """Scores a saved model on `data`, in FewRel's four settings."""
    bundle = Bundle.load(folder, devices.announce("auto"))
    return Evaluation(bundle.corpus(data), fewrel.get_config().evaluation)(bundle.model)
