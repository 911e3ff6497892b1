"""A few-shot run: episodes to train on, then a calibration, then episodes to score."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tfc_jax.bundle import Bundle
from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Setting
from tfc_jax.data.records import Spellings
from tfc_jax.data.relations import Description, read_descriptions
from tfc_jax.data.sources import load_descriptions, load_examples
from tfc_jax.errors import UserError, at
from tfc_jax.evaluation.calibrating import calibrate
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.inference.marker_matcher import MarkerMatcher
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.inference.whitening import fit_whitening
from tfc_jax.reports.results import Result
from tfc_jax.tasks.episodes import TfcTask, VectorTask
from tfc_jax.tasks.markers import MarkerTask
from tfc_jax.training.step import Task


class FewShotExperiment:
    def __init__(self, bundle: Bundle, config: ConfigDict) -> None:
        self._bundle, self._config = bundle, config
        corpora = load_corpora(bundle, config)
        self.digests = {role: corpus.digest() for role, corpus in corpora.items()}
        self._train = corpora.pop("train")
        self.task = make_task(bundle, self._train, config)
        if config.model.kind == "gnn":  # It cannot fall back on fewer ways, so refuse now.
            ways, shots = max(*config.calibration.settings, *config.validation.settings)
            for corpus in corpora.values():
                corpus.sampler(Setting(ways, shots, 1))
        self._validation = Evaluation(
            corpora["validation"].subset(config.validation.examples_per_relation), config.validation
        )
        self._evaluations = {r: Evaluation(c, config.evaluation) for r, c in corpora.items()}
        self._encoded: dict[str, EncodedCorpus] = {}

    def validate(self, model: Any) -> float:
        matcher = make_matcher(replace(self._bundle, model=model))
        encoded = EncodedCorpus(self._validation.corpus, matcher, self._bundle.tokenize)
        return float(np.mean([result.value for result in self._validation(encoded, {})]))

    def finish(self) -> None:
        bundle, matcher = self._bundle, make_matcher(self._bundle)
        if isinstance(matcher, MarkerMatcher):
            # The matcher shares this dictionary, so it whitens from here on.
            bundle.fitted.update(fit_whitening(self._train.sentences, matcher.vectors))
        for role, evaluation in self._evaluations.items():
            self._encoded[role] = EncodedCorpus(evaluation.corpus, matcher, bundle.tokenize)
        tuning = [corpus for role, corpus in self._encoded.items() if role != "test"]
        bundle.fitted |= calibrate(tuning, self._config.calibration, bundle.fitted)

    def results(self) -> list[Result]:
        return [
            row
            for role, evaluation in self._evaluations.items()
            for row in evaluation(self._encoded[role], self._bundle.fitted)
        ]

    @staticmethod
    def evaluate(bundle: Bundle, config: ConfigDict, data: str | None) -> list[Result]:
        corpora = (
            [load_corpus(bundle, data, config.data.descriptions)]
            if data
            else load_corpora(bundle, config, training=False).values()
        )
        evaluations = [Evaluation(corpus, config.evaluation) for corpus in corpora]
        matcher = make_matcher(bundle)
        return [
            row
            for score in evaluations
            for row in score(EncodedCorpus(score.corpus, matcher, bundle.tokenize), bundle.fitted)
        ]


def make_task(bundle: Bundle, corpus: Corpus, config: ConfigDict) -> Task:
    if config.model.kind == "markers":
        return MarkerTask(corpus, bundle.tokenize, config)
    return (TfcTask if config.model.kind == "tfc" else VectorTask)(corpus, config)


def load_corpus(bundle: Bundle, source: str, descriptions: str | Path | None = None) -> Corpus:
    """Reads and tokenises a split or a file. A label with no description is its name."""
    examples = load_examples(source)
    known = load_descriptions(source) if bundle.config.kind == "markers" else {}
    known |= read_descriptions(Path(descriptions)) if descriptions else {}
    labels = sorted({example.label for example in examples if example.label is not None})
    spell = Spellings(labels)
    known = {spell(label): description for label, description in known.items()}
    about = {label: known.get(label) or Description.of(label) for label in labels}
    with at(source):
        return Corpus(Path(source).stem, examples, bundle.tokenize(examples), about)


def load_corpora(bundle: Bundle, config: ConfigDict, training: bool = True) -> dict[str, Corpus]:
    """By role. With no validation data, a part of the training data is held out."""
    data = config.data
    corpora = {
        role: load_corpus(bundle, data[role], data.descriptions)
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
