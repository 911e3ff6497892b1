"""Training the paper's model: episodes and their loss."""

from typing import NamedTuple

import numpy as np
import optax
from jax import random
from jaxtyping import Int, PRNGKeyArray
from ml_collections import ConfigDict

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Draw, Episode, EpisodeLayout, Setting
from tfc_jax.data.packing import Rows, pack, pack_rows, smallest_shape
from tfc_jax.models.markers import marker_vectors, same_class_loss
from tfc_jax.models.tfc import Tfc
from tfc_jax.training.step import Metrics

# Arrays are sized for these shares of episodes, and one that overflows them is drawn again.
# So training compiles once, with little padding. Any single sentence still fits.
ENCODER_COVERAGE = 0.7
HEAD_COVERAGE = 0.9
TRIAL_DRAWS = 200


class TrainingEpisode(NamedTuple):
    rows: Rows
    episode: Episode
    classes: Int[np.ndarray, " sentences"]


class TfcTask:
    def __init__(self, train: Corpus, config: ConfigDict) -> None:
        self._train = train
        self._marker_weight = config.train.marker_weight
        self._sampler = train.sampler(Setting(**config.episode))

        self.sentences_per_episode = config.episode.ways * (
            config.episode.shots + config.episode.queries
        )

        rng = np.random.default_rng(config.seed)
        draws = [self._sampler(rng) for _ in range(TRIAL_DRAWS)]
        lengths = train.lengths
        self._layout = EpisodeLayout(draws, lengths, HEAD_COVERAGE)
        self._rows, self._width = smallest_shape(
            [lengths[draw.renumbered()[0]] for draw in draws], lengths.max(), ENCODER_COVERAGE
        )

    def draw(self, rng: np.random.Generator) -> tuple[Int[np.ndarray, " members"], Draw]:
        """An episode that fits the arrays: its sentences, and their places in it."""
        while True:
            members, draw = self._sampler(rng).renumbered()
            lengths = self._train.lengths[members]
            if len(pack(lengths, self._width)) <= self._rows and self._layout.fits(draw, lengths):
                return members, draw

    def sample(self, rng: np.random.Generator) -> TrainingEpisode:
        members, draw = self.draw(rng)
        rows, spans = pack_rows(
            [self._train.sentences[m] for m in members], self._width, self._rows
        )
        classes = np.empty(len(members), np.int32)
        classes[draw.support] = np.arange(len(draw.support))[:, None]
        classes[draw.query] = draw.labels
        return TrainingEpisode(rows, self._layout(draw, spans), classes)

    def loss(self, model: Tfc, item: TrainingEpisode, key: PRNGKeyArray) -> Metrics:
        """Cross-entropy over the episode's classes (equations 3 and 4), plus the marker loss."""
        rows, episode, classes = item
        convolve_key, score_key = random.split(key)
        words = model.embedder(rows)
        logits = model.score(model.convolve(words, rows, convolve_key), episode, score_key)
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels(
            logits, episode.labels
        ).mean()
        # It teaches the encoder from the first step, while the new head is still noise.
        marker_loss = same_class_loss(marker_vectors(words, rows, len(classes)), classes)
        return {
            "loss": cross_entropy + self._marker_weight * marker_loss,
            "cross_entropy": cross_entropy,
            "marker_loss": marker_loss,
            "accuracy": 100 * (logits.argmax(axis=-1) == episode.labels).mean(),
        }
