"""A tokenised, labelled set of sentences."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfc_jax.data.episodes import EpisodeSampler, Setting
from tfc_jax.data.packing import Lengths
from tfc_jax.data.tokens import Sentence
from tfc_jax.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    name: str
    sentences: Sequence[Sentence]
    labels: Sequence[str]

    @cached_property
    def lengths(self) -> Lengths:
        return np.array([len(sentence) for sentence in self.sentences])

    def digest(self) -> str:
        """It changes whenever a sentence, a label or their order does."""
        content = np.concatenate(self.sentences).tobytes() + repr(list(self.labels)).encode()
        return hashlib.sha256(content).hexdigest()

    def subset(self, per_relation: int) -> "Corpus":
        """At most `per_relation` examples of each relation, chosen at random but repeatably."""
        taken: Counter[str] = Counter()
        chosen = []
        for number in np.random.default_rng(0).permutation(len(self.labels)):
            taken[self.labels[number]] += 1
            if taken[self.labels[number]] <= per_relation:
                chosen.append(number)
        return Corpus(
            self.name, [self.sentences[n] for n in chosen], [self.labels[n] for n in chosen]
        )

    def sampler(self, setting: Setting) -> EpisodeSampler:
        try:
            sampler = EpisodeSampler(self.labels, setting)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None
        if sampler.left_out:
            log.warning(
                "%s: %s leaves out relations with too few examples: %s.",
                self.name,
                setting,
                ", ".join(sampler.left_out),
            )
        return sampler
