"""`tfc eval` on episodes, for a run or a saved model."""

import logging
from pathlib import Path

from ml_collections import ConfigDict

from tfc_jax import devices, storage
from tfc_jax.bundle import Bundle, SavedModel
from tfc_jax.commands.train import build, load_corpora, restore_best
from tfc_jax.config import template
from tfc_jax.data.corpus import Corpus
from tfc_jax.errors import UserError
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.reports.results import Result
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.workdir import Workdir

log = logging.getLogger(__name__)


def evaluate_run(workdir: Workdir, data: str | None, descriptions: Path | None) -> list[Result]:
    """Scores a run's best checkpoint on `data`, or on the splits that the run reports."""
    record = workdir.record()
    config = ConfigDict(record["config"])
    if descriptions:
        config.data.descriptions = str(descriptions)
    bundle = build(config, record["encoder"]["revision"])
    if data:
        corpora = [bundle.corpus(data, config.data.descriptions)]
    else:
        corpora = list(load_corpora(bundle, config, training=False).values())
    with Checkpoints(workdir.checkpoints) as checkpoints:
        if not checkpoints.latest_step:
            raise UserError(f"{workdir.path} has no checkpoint yet")
        restore_best(bundle, checkpoints)
    saved = SavedModel.read(workdir.model) if workdir.model.exists() else None
    if saved and saved.step == bundle.step:
        bundle.fitted = saved.fitted
    else:
        bundle.fitted = {}
        log.warning("The run has not ended, so these figures are before its final fitting.")
    return _evaluate(bundle, corpora, config.evaluation)


def evaluate_model(model: str, data: str, descriptions: Path | None) -> list[Result]:
    """Scores a saved model on `data`, in FewRel's settings."""
    bundle = Bundle.load(storage.model_folder(model), devices.announce("auto"))
    config = template(bundle.config.kind).evaluation
    return _evaluate(bundle, [bundle.corpus(data, descriptions)], config)


def _evaluate(bundle: Bundle, corpora: list[Corpus], config: ConfigDict) -> list[Result]:
    evaluations = [Evaluation(corpus, config) for corpus in corpora]
    matcher = make_matcher(bundle)
    return [
        result
        for evaluate in evaluations
        for result in evaluate(
            EncodedCorpus(evaluate.corpus, matcher, bundle.tokenize), bundle.fitted
        )
    ]
