"""Fits the temperature and the "no relation" score on validation episodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict
from scipy.optimize import minimize
from scipy.special import log_softmax

from tfc_jax.data.episodes import NONE, EpisodeSampler, Setting
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.trials import draw_trials, labels_of, with_altered, with_strangers
from tfc_jax.inference.calibration import NoneRates, best_evidence
from tfc_jax.inference.scores import Scores

Weights = Float[np.ndarray, "*shape"]
Loss = Callable[[Weights], tuple[float, Weights]]  # a mean over queries, and its gradient

REPLACED = NoneRates(0.35, 0.25, 0.3)  # Each takes this share of the queries that are left.
KINDS = 1 + len(REPLACED)
UNCLEAR = -1


class Batch(NamedTuple):
    scores: Scores
    labels: Int[np.ndarray, " queries"]
    kinds: Int[np.ndarray, " queries"]  # 0 for a query of its class, or 1 + its place in NoneRates


def calibrate(
    corpora: Sequence[EncodedCorpus], config: ConfigDict, prior: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """With few sentences, the weights stay near those of the `prior`, if it has any."""
    batches = [batch for corpus in corpora for batch in _batches(corpus, config)]
    sentences = sum(len(encoded.corpus.labels) for encoded in corpora)
    scores = batches[0].scores
    fits = {
        "temperature": (_temperature_loss(batches), scores.traits.shape[-1]),
        "none": (_none_loss(batches), (scores.evidence.shape[-1], KINDS - 1)),
    }
    return {
        name: _fit(
            loss, prior.get(name, np.zeros(size)), (1.0 if name in prior else 0.01) / sentences
        )
        for name, (loss, size) in fits.items()
    }


def _batches(encoded: EncodedCorpus, config: ConfigDict) -> Iterator[Batch]:
    corpus = encoded.corpus
    settings = {(min(w, corpus.relations_with(k + 1)), k) for w, k in config.settings}
    usable = sorted((ways, shots) for ways, shots in settings if ways)
    if not any(shots for _, shots in usable):
        usable.append((min(5, corpus.relations_with(2)), 1))
    for ways, shots in usable:
        sampler = EpisodeSampler(corpus.labels, Setting(ways, shots, 1))
        trials = draw_trials(corpus, sampler, config.queries)
        labels = labels_of(trials).ravel()
        kinds = np.zeros_like(labels)
        for kind, (name, rate) in enumerate(REPLACED._asdict().items(), 1):
            if name == "stranger":
                trials = with_strangers(corpus, trials, rate)
            else:
                trials = with_altered(corpus, trials, encoded.altered[name], rate)
            kinds[(labels_of(trials).ravel() == NONE) & (kinds == 0)] = kind
        for text in encoded.texts:
            if shots or encoded.can_describe(text):
                scores = encoded.score(trials, text)
                # An altered pair that goes to another class may belong there, as an inverse does.
                unclear = (kinds > 1) & (scores.logits.argmax(axis=1) != labels)
                yield Batch(scores, labels, np.where(unclear, UNCLEAR, kinds))


def _temperature_loss(batches: Sequence[Batch]) -> Loss:
    related = [(s.logits[k == 0], s.traits[k == 0], y[k == 0]) for s, y, k in batches]
    count = max(1, sum(len(labels) for *_, labels in related))

    def loss(weights: Weights) -> tuple[float, Weights]:
        total, gradient = 0.0, np.zeros_like(weights)
        for logits, traits, labels in related:
            scaled = np.exp((traits @ weights).clip(max=20))[:, None] * logits
            logs, right = log_softmax(scaled, axis=1), (np.arange(len(labels)), labels)
            total -= logs[right].sum()
            gradient += ((np.exp(logs) * scaled).sum(axis=1) - scaled[right]) @ traits
        return total / count, gradient / count

    return loss


def _none_loss(batches: Sequence[Batch]) -> Loss:
    """A logistic regression over the kinds of query, with one of its class as the reference."""
    clear = [(best_evidence(s, s.logits)[k != UNCLEAR], k[k != UNCLEAR]) for s, _, k in batches]
    evidence, kinds = map(np.concatenate, zip(*clear, strict=True))
    evidence, truth = evidence.astype(float), np.eye(KINDS)[kinds]
    # Each batch's own mix of kinds is taken out, so that any other can be put in.
    mix = np.concatenate(
        [np.tile(np.log(np.bincount(k, minlength=KINDS) + 1e-3), (len(k), 1)) for _, k in clear]
    )

    def loss(weights: Weights) -> tuple[float, Weights]:
        logs = log_softmax(evidence @ np.pad(weights, ((0, 0), (1, 0))) + mix, axis=1)
        gradient = evidence.T @ (np.exp(logs) - truth)[:, 1:]
        return -(logs * truth).sum() / len(truth), gradient / len(truth)

    return loss


def _fit(loss: Loss, start: Weights, penalty: float) -> Weights:
    def penalised(flat: Weights) -> tuple[float, Weights]:
        value, gradient = loss(flat.reshape(start.shape))
        change = flat - start.ravel()
        return value + penalty * change @ change / 2, gradient.ravel() + penalty * change

    return minimize(penalised, start.ravel(), jac=True, method="BFGS").x.reshape(start.shape)
