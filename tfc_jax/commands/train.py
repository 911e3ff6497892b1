"""Training: from a config to checkpoints, a calibrated model and its results."""

import copy
import logging
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from jax.experimental.multihost_utils import sync_global_devices
from ml_collections import ConfigDict

from tfc_jax import devices, pretrained, storage
from tfc_jax.bundle import Bundle, SavedModel
from tfc_jax.data.corpus import Corpus
from tfc_jax.errors import UserError
from tfc_jax.evaluation.calibrating import calibrate
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.inference.marker_matcher import MarkerMatcher
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.inference.whitening import fit_whitening
from tfc_jax.reports.results import Result
from tfc_jax.tasks.markers import MarkerTask
from tfc_jax.tasks.tfc import TfcTask
from tfc_jax.training import loop
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.training.step import Trainer
from tfc_jax.workdir import Workdir

log = logging.getLogger(__name__)


def build(config: ConfigDict, revision: str | None = None) -> Bundle:
    """The model that the config starts from, in the precision that suits the devices."""
    precision = devices.announce(config.precision)
    if config.init_from is None:
        encoder, tokenizer = pretrained.resolve(config.model.encoder, revision)
        return Bundle.build(config.model, encoder, tokenizer, precision, config.seed)
    saved = SavedModel.read(storage.model_folder(config.init_from))
    bundle = Bundle.build(config.model, saved.encoder, saved.tokenizer, precision, config.seed)
    bundle.assign(saved.weights)
    if saved.config.kind == config.model.kind:
        bundle.fitted = saved.fitted
    return bundle


def load_corpora(bundle: Bundle, config: ConfigDict, training: bool = True) -> dict[str, Corpus]:
    """By role. With no validation data, a part of the training data is held out."""
    data = config.data
    corpora = {
        role: bundle.corpus(data[role], data.descriptions)
        for role in ("train", "validation", "transfer", "test")
        if data[role] and (role != "train" or training or not data.validation)
    }
    if "transfer" in corpora:
        size = config.evaluation.transfer_examples_per_relation
        corpora["transfer"] = corpora["transfer"].subset(size)
    if "validation" not in corpora:
        corpora["train"], corpora["validation"] = corpora["train"].hold_out()
        if corpora["validation"].relations_with(2) < 2:
            raise UserError(
                f"{data.train}: to hold some out for validation, two relations need 4 examples "
                "each. With fewer, skip training: tfc predict --examples takes them as they are"
            )
    return {role: corpus for role, corpus in corpora.items() if training or role != "train"}


def make_trainer(bundle: Bundle, corpus: Corpus, config: ConfigDict) -> Trainer:
    task: MarkerTask | TfcTask = (
        MarkerTask(corpus, bundle.tokenize, config)
        if config.model.kind == "markers"
        else TfcTask(corpus, config)
    )
    settings = copy.deepcopy(config.train)
    steps_per_pass = len(corpus.labels) / task.sentences_per_episode / settings.batch_size
    if (enough := math.ceil(settings.max_passes * steps_per_pass)) < settings.steps:
        log.info("Taking %d steps, as train.max_passes is %d.", enough, settings.max_passes)
        settings.steps = enough
    return Trainer(bundle.model, task, settings, config.seed)


def train(config: ConfigDict, workdir: Workdir) -> list[Result]:
    """Starts, resumes or extends a run, then saves and evaluates its best model."""
    with workdir.lock():
        earlier = workdir.check(config)
        bundle = build(config, earlier["encoder"]["revision"] if earlier else None)
        corpora = load_corpora(bundle, config)
        digests = {role: corpus.digest() for role, corpus in corpora.items()}
        if earlier and (changed := [r for r in digests if digests[r] != earlier["data"][r]]):
            raise UserError(
                f"{config.data[changed[0]] or config.data.train} has changed since the run in "
                f"{workdir.path} began; choose another --workdir"
            )
        training_data = corpora.pop("train")
        trainer = make_trainer(bundle, training_data, config)
        validation = Evaluation(
            corpora["validation"].subset(config.validation.examples_per_relation), config.validation
        )
        evaluations = {
            role: Evaluation(corpus, config.evaluation) for role, corpus in corpora.items()
        }

        def validate(model: Any) -> float:
            matcher = make_matcher(replace(bundle, model=model))
            results = validation(EncodedCorpus(validation.corpus, matcher, bundle.tokenize), {})
            return float(np.mean([result.value for result in results]))

        sync_global_devices("checked")  # No host may still be reading the record.
        record = {"config": config.to_dict(), "encoder": asdict(bundle.encoder), "data": digests}
        _write(workdir.path, {workdir.record_file.name: storage.record_bytes(record)})
        log.info("Workdir: %s", workdir.path)
        with Checkpoints(workdir.checkpoints) as checkpoints:
            loop.train(trainer, validate, checkpoints, workdir.path / "tensorboard")
            restore_best(bundle, checkpoints)

        matcher = make_matcher(bundle)
        if isinstance(matcher, MarkerMatcher):
            # The matcher shares this dictionary, so it whitens from here on.
            bundle.fitted.update(fit_whitening(training_data.sentences, matcher.vectors))
        encoded = {role: EncodedCorpus(c, matcher, bundle.tokenize) for role, c in corpora.items()}
        tuning = [corpus for role, corpus in encoded.items() if role != "test"]
        bundle.fitted |= calibrate(tuning, config.calibration, bundle.fitted)
        _write(workdir.model, bundle.files())

        results = [
            row for role in corpora for row in evaluations[role](encoded[role], bundle.fitted)
        ]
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
