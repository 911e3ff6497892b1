"""Training on N-way K-shot episodes: the paper's model, Proto and GNN."""

from abc import ABC, abstractmethod
from itertools import compress
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import random
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from tfc_jax.data.confusable import ConfusableSampler
from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Draw, Episode, EpisodeLayout, Setting
from tfc_jax.data.packing import Lengths, Rows, Spans
from tfc_jax.data.tokens import Sentence
from tfc_jax.models.bert import States
from tfc_jax.models.markers import SHORTEST, project, same_class_loss
from tfc_jax.models.tfc import Tfc
from tfc_jax.models.vectors import VectorModel
from tfc_jax.tasks.frame import Frame
from tfc_jax.training.step import Metrics

HEAD_COVERAGE = 0.9  # of the episodes that fit the frame
TRIAL_DRAWS = 200

Logits = Float[Array, "queries ways"]


class TrainingEpisode(NamedTuple):
    rows: Rows
    episode: Any  # as its model's task lays it out, or None if only the encoder trains
    slots: Int[np.ndarray, " sentences"]
    classes: Int[np.ndarray, " sentences"]


class EpisodeTask(ABC):
    def __init__(self, train: Corpus, config: ConfigDict) -> None:
        self.train = train
        self._marker_weight = config.train.marker_weight
        setting = Setting(**config.episode)
        self._sampler = ConfusableSampler(train, setting)
        self.items_per_pass = len(train.labels) / (setting.ways * (setting.shots + setting.queries))

        rng = np.random.default_rng(config.seed)
        trials = [self._sampler(rng) for _ in range(TRIAL_DRAWS)]
        members = [self._sentences(draw.renumbered()[0]) for draw in trials]
        self._frame = Frame(members, train.sentences)
        self._trials = list(compress(trials, map(self._frame.pack, members)))

    def _sentences(self, members: Int[np.ndarray, " members"]) -> list[Sentence]:
        return [self.train.sentences[member] for member in members]

    def _fits(self, draw: Draw, lengths: Lengths) -> bool:
        """Whether the head has room for it."""
        return True

    @abstractmethod
    def _lay_out(self, draw: Draw, spans: Spans) -> Any: ...

    @abstractmethod
    def _logits(
        self, model: Any, words: States, item: TrainingEpisode, keys: PRNGKeyArray
    ) -> Logits: ...

    def draw(
        self, rng: np.random.Generator
    ) -> tuple[Int[np.ndarray, " members"], Draw, Rows, Spans]:
        """An episode that fits the arrays: its sentences, their places in it, and their rows."""
        while True:
            members, draw = self._sampler(rng).renumbered()
            packed = self._frame.pack(self._sentences(members))
            if packed and self._fits(draw, self.train.lengths[members]):
                return members, draw, *packed

    def sample(self, rng: np.random.Generator, number: int) -> TrainingEpisode:
        members, draw, rows, spans = self.draw(rng)
        classes = np.empty(len(members), np.int32)
        classes[draw.support] = np.arange(len(draw.support))[:, None]
        classes[draw.query] = draw.labels
        return TrainingEpisode(rows, self._lay_out(draw, spans), spans.start // SHORTEST, classes)

    def loss(self, model: Tfc | VectorModel, item: TrainingEpisode, key: PRNGKeyArray) -> Metrics:
        """Cross-entropy over the episode's classes (equations 3 and 4), plus the marker loss."""
        loss, metrics = jnp.zeros(()), {}
        if item.episode is None:  # Only BERT trains alone, and the marker loss reads few tokens.
            words = model.embedder(item.rows, wanted=self._frame.wanted(item.rows))
        else:
            words = model.embedder(item.rows)
            logits, labels = (
                self._logits(model, words, item, random.split(key)),
                item.episode.labels,
            )
            loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
            metrics = {
                "cross_entropy": loss,
                "accuracy": 100 * (logits.argmax(-1) == labels).mean(),
            }
        if self._marker_weight:
            vectors = jnp.concatenate(project(words, item.rows))[item.slots]
            metrics["marker_loss"] = same_class_loss(vectors, item.classes)
            loss += self._marker_weight * metrics["marker_loss"]
        return metrics | {"loss": loss}


class TfcTask(EpisodeTask):
    def __init__(self, train: Corpus, config: ConfigDict) -> None:
        super().__init__(train, config)
        self._layout = EpisodeLayout(
            self._trials, train.lengths, HEAD_COVERAGE, train.lengths.max()
        )

    def _fits(self, draw: Draw, lengths: Lengths) -> bool:
        return self._layout.fits(draw, lengths)

    def _lay_out(self, draw: Draw, spans: Spans) -> Episode:
        return self._layout(draw, spans)

    def _logits(
        self, model: Tfc, words: States, item: TrainingEpisode, keys: PRNGKeyArray
    ) -> Logits:
        states = jnp.concatenate(model.encode(words, item.rows, keys[0]))
        return model.score(states, item.episode, keys[1])


class VectorTask(EpisodeTask):
    def _lay_out(self, draw: Draw, spans: Spans) -> Draw:
        return draw

    def _logits(
        self, model: VectorModel, words: States, item: TrainingEpisode, keys: PRNGKeyArray
    ) -> Logits:
        vectors = jnp.concatenate(model.encode(words, item.rows, keys[0]))[item.slots]
        return model.score(vectors, item.episode, training=True)
