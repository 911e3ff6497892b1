"""Training the marker model: sentences, relation texts and hard negatives that rank one another."""

import contextlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray
from ml_collections import ConfigDict

from tfc_jax.data.confusable import ConfusableSampler
from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import NONE, Setting
from tfc_jax.data.negatives import other_pair
from tfc_jax.data.packing import Rows
from tfc_jax.data.tokens import EntityTokenizer, Sentence
from tfc_jax.errors import UserError
from tfc_jax.models.markers import SHORTEST, MarkerModel, contrastive_loss, project
from tfc_jax.tasks.frame import Frame
from tfc_jax.training.step import Metrics

TRIAL_DRAWS = 100
_UNUSED = -2


class MarkerEpisode(NamedTuple):
    """Its members are each class's sentences, then each class's text, then the negatives."""

    rows: Rows
    slots: Int[np.ndarray, " members"]  # in the encoder's output
    described: Bool[np.ndarray, " ways"]
    opposes: Int[np.ndarray, " negatives"]  # a class, or NONE for all of them


class MarkerTask:
    def __init__(self, train: Corpus, tokenize: EntityTokenizer, config: ConfigDict) -> None:
        self._train, self._tokenize = train, tokenize
        self._shots = config.episode.shots
        self._ways = min(config.episode.max_ways, max(2, train.relations_with(self._shots)))
        self._negatives = min(config.episode.negatives, self._ways * self._shots)
        self._sampler = ConfusableSampler(train, Setting(self._ways, self._shots, 0))
        self._unrelated = [n for n, label in enumerate(train.labels) if label is None]
        self.items_per_pass = len(train.labels) / (self._ways * self._shots)

        rng = np.random.default_rng(config.seed)
        trials = [self._draw(rng)[0] for _ in range(TRIAL_DRAWS)]
        self._frame = Frame(trials, train.sentences)

    def _draw(self, rng: np.random.Generator) -> tuple[list[Sentence], list[bool], list[int]]:
        support = self._sampler(rng).support
        members = [self._train.sentences[number] for number in support.ravel()]
        about = [self._train.descriptions[str(self._train.labels[n])] for n in support[:, 0]]
        for relation in about:
            # Half the time the name stands alone, as it often does for users.
            description = relation.description if rng.random() < 0.5 or not relation.name else ""
            members.append(self._tokenize.describe(relation.name, description))
        opposes = []
        negative: Sentence | None
        for place, number in enumerate(support.T.ravel()[: self._negatives]):
            way = place % self._ways
            if self._unrelated and rng.random() < 0.5:
                negative, way = self._train.sentences[int(rng.choice(self._unrelated))], NONE
            elif (negative := self._negative(number, about[way].symmetric, rng)) is None:
                negative, way = self._tokenize.describe(""), _UNUSED
            members.append(negative)
            opposes.append(way)
        return members, [relation.has_text for relation in about], opposes

    def _negative(self, number: int, symmetric: bool, rng: np.random.Generator) -> Sentence | None:
        example = self._train.examples[number]
        if (symmetric or rng.random() < 0.5) and (other := other_pair(example, rng)):
            with contextlib.suppress(UserError):  # The new entity may be too long.
                return self._tokenize([other])[0]
        return None if symmetric else self._tokenize([example.swapped()])[0]

    def sample(self, rng: np.random.Generator, number: int) -> MarkerEpisode:
        while True:
            members, described, opposes = self._draw(rng)
            if packed := self._frame.pack(members):
                rows, spans = packed
                slots = spans.start // SHORTEST
                return MarkerEpisode(rows, slots, np.array(described), np.array(opposes, np.int32))

    def loss(self, model: MarkerModel, item: MarkerEpisode, key: PRNGKeyArray) -> Metrics:
        count, ways = self._ways * self._shots, np.arange(self._ways)
        words = model.embedder(item.rows, wanted=self._frame.wanted(item.rows))
        vectors = jnp.concatenate(project(words, item.rows))[item.slots]
        sentences, texts, negatives = jnp.split(vectors, [count, count + self._ways])
        pairs = jnp.concatenate([sentences, negatives])
        classes = ways.repeat(self._shots)
        # For each class, the pairs that are its own, and those that it is known not to hold.
        own = np.pad(ways[:, None] == classes, ((0, 0), (0, self._negatives)))
        opposed = (item.opposes == ways[:, None]) | (item.opposes == NONE)
        known = jnp.concatenate([jnp.ones((self._ways, count), bool), opposed], axis=1)

        others = ~np.eye(count, len(pairs), dtype=bool)
        sentence_loss = contrastive_loss(sentences, pairs, own[classes], known[classes] & others)
        text_loss = (
            contrastive_loss(sentences, texts, classes[:, None] == ways, item.described)
            + contrastive_loss(texts, pairs, own, known & item.described[:, None])
        ) / 2
        return {
            "loss": sentence_loss + text_loss,
            "sentence_loss": sentence_loss,
            "text_loss": text_loss,
        }
