"""Seeded episodes for evaluation, with or without queries of no class."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import NONE, EpisodeSampler
from tfc_jax.evaluation.encoded import Trial


def draw_trials(corpus: Corpus, sampler: EpisodeSampler, queries: int) -> list[Trial]:
    """At least so many queries. Every model gets the same episodes."""
    ways, _, per_class = sampler.setting
    rng = np.random.default_rng(sampler.setting)
    draws = [sampler(rng) for _ in range(max(2, math.ceil(queries / (ways * per_class))))]
    return [Trial(d, [str(corpus.labels[n]) for n in d.query[::per_class]]) for d in draws]


def with_strangers(corpus: Corpus, trials: Sequence[Trial], rate: float) -> list[Trial]:
    """Replaces a share of the queries by sentences of other relations, as FewRel 2.0 does."""
    members: dict[str | None, list[int]] = {}
    for number, label in enumerate(corpus.labels):
        members.setdefault(label, []).append(number)
    rng = np.random.default_rng(0)
    mixed = []
    for draw, relations in trials:
        query, labels = draw.query.copy(), draw.labels.copy()
        if outside := [numbers for label, numbers in members.items() if label not in relations]:
            for place in np.flatnonzero(rng.random(len(query)) < rate):
                numbers = outside[rng.integers(len(outside))]
                query[place], labels[place] = numbers[rng.integers(len(numbers))], NONE
        mixed.append(Trial(draw._replace(query=query, labels=labels), relations))
    return mixed


def with_altered(
    corpus: Corpus,
    trials: Sequence[Trial],
    pairs: Int[np.ndarray, "pairs 2"],
    rate: float,
) -> list[Trial]:
    """Replaces a share of the queries by altered sentences of their class, which count as NONE."""
    by_label: dict[str | None, list[np.ndarray]] = {}
    for pair in pairs:
        by_label.setdefault(corpus.labels[pair[0]], []).append(pair)
    rng = np.random.default_rng(len(pairs))
    mixed = []
    for draw, relations in trials:
        query, labels = draw.query.copy(), draw.labels.copy()
        for place in np.flatnonzero((rng.random(len(query)) < rate) & (labels != NONE)):
            if choices := by_label.get(relations[labels[place]]):
                pair = choices[rng.integers(len(choices))]
                if pair[0] not in draw.support:
                    query[place], labels[place] = pair[1], NONE
        mixed.append(Trial(draw._replace(query=query, labels=labels), relations))
    return mixed


def labels_of(trials: Sequence[Trial]) -> Int[np.ndarray, "episodes queries"]:
    return np.array([trial.draw.labels for trial in trials])
