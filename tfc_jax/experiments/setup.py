"""From a config to its model, its experiment and its trainer."""

import copy
import logging
import math

from ml_collections import ConfigDict

from tfc_jax import devices, pretrained, storage
from tfc_jax.bundle import Bundle, SavedModel
from tfc_jax.data.pairset import Inventory, PairSet
from tfc_jax.experiments.domains import DomainExperiment
from tfc_jax.experiments.fewshot import FewShotExperiment
from tfc_jax.models.tfc import Tfc
from tfc_jax.tasks.episodes import TfcTask
from tfc_jax.training.staged import StagedTrainer
from tfc_jax.training.step import Task, Trainer

log = logging.getLogger(__name__)


def experiment_for(config: ConfigDict) -> type[DomainExperiment | FewShotExperiment]:
    return DomainExperiment if config.model.kind == "domains" else FewShotExperiment


def build(
    config: ConfigDict, revision: str | None = None, inventory: Inventory | None = None
) -> Bundle:
    """The model that the config starts from, in the precision that suits the devices."""
    precision, model = devices.announce(config.precision), config.model
    if model.kind == "domains" and inventory is None:
        pairs = PairSet.load(config.data.train, model.no_relation)
        trained_on = pairs if config.data.validation else pairs.hold_out()[0]
        inventory = trained_on.inventory(model.head.types)
    if config.init_from is None:
        encoder, tokenizer = pretrained.resolve(model.encoder, revision)
        return Bundle.build(model, encoder, tokenizer, precision, config.seed, inventory=inventory)
    saved = SavedModel.read(storage.model_folder(config.init_from))
    bundle = Bundle.build(
        model, saved.encoder, saved.tokenizer, precision, config.seed, saved.weights, inventory
    )
    if (saved.config.kind, saved.inventory) == (model.kind, inventory):
        bundle.assign(saved.weights)
        bundle.fitted = saved.fitted
    else:  # Its head is for other classes.
        bundle.assign({n: w for n, w in saved.weights.items() if n.startswith("embedder.")})
    return bundle


def make_trainer(bundle: Bundle, task: Task, config: ConfigDict) -> Trainer:
    settings = copy.deepcopy(config.train)
    enough = math.ceil(settings.max_passes * task.items_per_pass / settings.batch_size)
    if (enough := max(enough, settings.get("min_steps", 0))) < settings.steps:
        log.info("Taking %d steps, which suits the size of the data.", enough)
        settings.steps = enough
    if isinstance(task, TfcTask) and settings.head_delay:
        assert isinstance(bundle.model, Tfc)
        return StagedTrainer(bundle.model, task, settings, config.seed, task.train.sentences)
    return Trainer(bundle.model, task, settings, config.seed)
