"""A multi-domain run: passes over labelled pairs, then F1 in each domain."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tfc_jax.bundle import Bundle
from tfc_jax.data.pairset import PairSet
from tfc_jax.data.passages import PassageTokenizer
from tfc_jax.errors import UserError, at
from tfc_jax.inference.calibration import softmax
from tfc_jax.inference.fixed import FixedLabels
from tfc_jax.reports.f1 import f1_results
from tfc_jax.reports.results import Result
from tfc_jax.tasks.domains import DomainTask
from tfc_jax.training.step import Task

log = logging.getLogger(__name__)


class DomainExperiment:
    def __init__(self, bundle: Bundle, config: ConfigDict) -> None:
        assert bundle.inventory
        self._bundle, self._metric = bundle, config.validation.metric
        self._sets = load_sets(bundle, config)
        self.digests = {role: pairs.digest() for role, pairs in self._sets.items()}
        tokenize = PassageTokenizer(bundle.tokenize.tokenizer, bundle.config, bundle.inventory)
        self.task: Task = DomainTask(self._sets.pop("train"), tokenize, bundle.inventory, config)
        self._validation = self._sets["validation"].subset(config.validation.pairs)
        for pairs in self._sets.values():
            with at(pairs.name):  # now, rather than after training
                for example in pairs.examples:
                    tokenize.check(example)

    def validate(self, model: Any) -> float:
        fixed, examples = FixedLabels(replace(self._bundle, model=model)), self._validation.examples
        logits = fixed.logits(examples, "Validating")
        if self._metric == "loss":  # Its negative, as the best model scores highest.
            right = np.array([[e.label == label for label in fixed.labels] for e in examples])
            return float(np.log(softmax(logits)[right] + 1e-30).sum() / max(1, right.sum()))
        results = f1_results("", examples, _answers(fixed, logits))
        wanted = ("average", self._metric)
        return next((r.value for r in results if (r.setting, r.metric) == wanted), 0.0)

    def finish(self) -> None:
        """Nothing is fitted after the steps."""

    def results(self) -> list[Result]:
        return _results(self._bundle, self._sets.values())

    @staticmethod
    def evaluate(bundle: Bundle, config: ConfigDict, data: str | None) -> list[Result]:
        if data:
            return _results(bundle, [load_pairs(bundle, data)])
        return _results(bundle, load_sets(bundle, config, training=False).values())


def load_pairs(bundle: Bundle, source: str) -> PairSet:
    assert bundle.inventory
    pairs = PairSet.load(source, bundle.config.no_relation, bundle.inventory.labels)
    if not (labels := {label for example in pairs.examples for label in example.labels}):
        raise UserError(f"{source}: no pair has a relation, so there is nothing to score")
    if unknown := labels.difference(bundle.inventory.labels):
        log.warning(
            "%s: these labels were not in the training data, so they count as errors: %s.",
            pairs.name,
            ", ".join(sorted(unknown)),
        )
    return pairs


def load_sets(bundle: Bundle, config: ConfigDict, training: bool = True) -> dict[str, PairSet]:
    """By role. With no validation data, a part of the training data is held out."""
    data, roles = config.data, ["train"] * training + ["validation", "test"]
    sets = {role: load_pairs(bundle, data[role]) for role in roles if data[role]}
    if not data.validation:
        whole = sets["train"] if training else load_pairs(bundle, data.train)
        sets["train"], sets["validation"] = whole.hold_out()
    return {role: sets[role] for role in roles if role in sets}


def _results(bundle: Bundle, sets: Iterable[PairSet]) -> list[Result]:
    """The paper's protocol, on the pairs that have a relation, and on all if there are others."""
    fixed, results = FixedLabels(bundle), []
    for pairs in sets:
        examples = [e for e in pairs.examples if e.labels or None in fixed.labels]
        with at(pairs.name):
            logits = fixed.logits(examples, f"Scoring {pairs.name}")
        related = [number for number, example in enumerate(examples) if example.labels]
        forced = _answers(fixed, logits[related, : len(fixed.relations)])
        results += f1_results(pairs.name, [examples[number] for number in related], forced)
        if len(related) < len(examples):
            answers = _answers(fixed, logits)
            results += f1_results(f"{pairs.name} (all pairs)", examples, answers, strict=True)
    return results


def _answers(fixed: FixedLabels, logits: np.ndarray) -> list[list[str]]:
    labels = (fixed.labels[best] for best in logits.argmax(axis=1))
    return [[] if label is None else [label] for label in labels]
