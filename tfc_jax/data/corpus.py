"""A tokenised, labelled set of sentences."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tfc_jax.data.episodes import EpisodeSampler, Setting
from tfc_jax.data.example import Example
from tfc_jax.data.packing import Lengths
from tfc_jax.data.relations import Description
from tfc_jax.data.tokens import Sentence
from tfc_jax.errors import at

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    name: str
    examples: Sequence[Example]
    sentences: Sequence[Sentence]
    descriptions: Mapping[str, Description]  # of every relation

    @cached_property
    def labels(self) -> list[str | None]:
        return [example.label for example in self.examples]

    @cached_property
    def lengths(self) -> Lengths:
        return np.array([len(sentence) for sentence in self.sentences])

    def digest(self) -> str:
        """It changes whenever a sentence, a label, a description or their order does."""
        about = repr([self.labels, sorted(self.descriptions.items())])
        return hashlib.sha256(np.concatenate(self.sentences).tobytes() + about.encode()).hexdigest()

    def relations_with(self, examples: int) -> int:
        """How many relations have at least this many examples."""
        return sum(n >= examples for label, n in Counter(self.labels).items() if label is not None)

    def sample(self, per_relation: int | Mapping[str | None, int]) -> list[int]:
        """At most so many examples of each relation, chosen at random but repeatably."""
        taken: Counter[str | None] = Counter()
        chosen = []
        for number in np.random.default_rng(0).permutation(len(self.labels)).tolist():
            taken[label := self.labels[number]] += 1
            if taken[label] <= (
                per_relation if isinstance(per_relation, int) else per_relation[label]
            ):
                chosen.append(number)
        return chosen

    def subset(self, per_relation: int) -> Self:
        return self._select(self.sample(per_relation))

    def hold_out(self) -> tuple[Self, Self]:
        """Sets aside a fifth of each relation, but at least a support and a query, or nothing."""
        counts = Counter(self.labels)
        held = self.sample({label: max(2, n // 5) * (n >= 4) for label, n in counts.items()})
        rest = sorted(set(range(len(self.labels))).difference(held))
        return self._select(rest), replace(self._select(held), name=f"{self.name} (held out)")

    def _select(self, numbers: Sequence[int]) -> Self:
        return replace(
            self,
            examples=[self.examples[n] for n in numbers],
            sentences=[self.sentences[n] for n in numbers],
        )

    def sampler(self, setting: Setting) -> EpisodeSampler:
        with at(self.name):
            sampler = EpisodeSampler(self.labels, setting)
        if sampler.left_out:
            log.warning(
                "%s: %s leaves out relations with too few examples: %s.",
                self.name,
                setting,
                ", ".join(sampler.left_out),
            )
        return sampler
