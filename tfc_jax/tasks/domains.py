"""Training the multi-domain model: passes over the labelled pairs, and their cross-entropy."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from ml_collections import ConfigDict

from tfc_jax.data.example import Example
from tfc_jax.data.packing import fill_rows, pack, smallest_shape
from tfc_jax.data.pairset import Inventory, PairSet
from tfc_jax.data.passages import Passage, PassageRows, PassageTokenizer
from tfc_jax.errors import at
from tfc_jax.models.domains import DomainModel
from tfc_jax.models.markers import SHORTEST
from tfc_jax.training.step import Metrics

# Where nearly every pair of a batch has no relation, the encoder learns to ignore its input.
UNRELATED_PER_RELATED = 2


class Pairs(NamedTuple):
    rows: PassageRows
    targets: Float[np.ndarray, "rows slots labels"]  # all 0 in a slot with no pair


class DomainTask:
    """Each pass packs the pairs into rows, and an item is the next few of those rows.

    A pass has every pair with a relation, and a fresh draw of the others.
    """

    def __init__(
        self, train: PairSet, tokenize: PassageTokenizer, inventory: Inventory, config: ConfigDict
    ) -> None:
        self._examples, self._tokenize = train.examples, tokenize
        self._seed, self._hide = config.seed, config.train.hide
        self._targets = np.zeros((len(train.examples), len(inventory.labels)), np.float32)
        for target, example in zip(self._targets, train.examples, strict=True):
            labels = example.labels[: None if config.train.all_labels else 1] or (None,)
            target[list(map(inventory.labels.index, labels))] = 1 / len(labels)

        # With these added in training, the logits come to rank as if relations were equally common.
        counts = 1 + self._targets.sum(axis=0)
        related = np.array([label is not None for label in inventory.labels])
        self._offsets = config.train.balance * np.log(counts / counts[related].mean()) * related

        self._is_related = np.array([bool(example.labels) for example in train.examples])
        unrelated = (~self._is_related).sum()
        self._unrelated = min(unrelated, UNRELATED_PER_RELATED * self._is_related.sum())
        if unrelated:  # Unless balanced, logits say how common no relation is in all the data.
            self._offsets[-1] = (1 - config.train.balance) * np.log(self._unrelated / unrelated)

        with at(train.name):
            passages = tokenize(train.examples)
        longest = max(len(passage.tokens) for passage in passages)
        typical = [train.examples[n] for n in self._draw(np.random.default_rng(self._seed))]
        passages = passages if len(typical) == len(train.examples) else tokenize(typical)
        lengths = np.array([len(passage.tokens) for passage in passages])
        # Hiding names shortens a pair, which in one pass makes room for another.
        longest = tokenize.width if config.model.head.one_pass else longest
        rows, self._width = smallest_shape([lengths], longest, coverage=1, widths=5)
        self._rows = min(rows, max(1, round(config.train.pairs * rows / len(typical))))
        self.items_per_pass = -(-rows // self._rows)
        self._pairs = len(typical) / self.items_per_pass
        self._pass = lru_cache(2)(self._shuffled_rows)

    def _draw(self, rng: np.random.Generator) -> list[int]:
        """The numbers of a pass's examples."""
        unrelated = rng.choice(np.flatnonzero(~self._is_related), self._unrelated, replace=False)
        return np.union1d(np.flatnonzero(self._is_related), unrelated).tolist()

    def _pack(self, passages: list[Passage]) -> list[list[Passage]]:
        rows = pack(np.array([len(passage.tokens) for passage in passages]), self._width)
        return [[passages[number] for number in row] for row in rows]

    def _shuffled_rows(self, number: int) -> list[list[Passage]]:
        rng = np.random.default_rng([self._seed, number])
        texts = sorted({example.text for example in self._examples})
        hidden = dict(zip(texts, rng.random((len(texts), 2)) < self._hide, strict=True))
        drawn = self._draw(rng)
        examples = [self._examples[number] for number in drawn]
        passages = [
            passage._replace(examples=[drawn[n] for n in passage.examples])
            for passage in self._tokenize([_without(e, *hidden[e.text]) for e in examples])
        ]
        rows = self._pack([passages[n] for n in rng.permutation(len(passages))])
        return [rows[n] for n in rng.permutation(len(rows))]

    def sample(self, rng: np.random.Generator, number: int) -> Pairs:
        done, item = divmod(number, self.items_per_pass)
        waiting = self._pass(done)  # Hiding changes their number a little.
        chosen = waiting[item % len(waiting) :: self.items_per_pass][: self._rows]
        passages = [passage for row in chosen for passage in row]
        numbers = iter(range(len(passages)))
        rows, spans = fill_rows(
            [passage.tokens for passage in passages],
            [[next(numbers) for _ in row] for row in chosen],
            (self._rows, self._width),
            PassageRows,
        )
        targets = np.zeros((rows.ids.size // SHORTEST, self._targets.shape[1]), np.float32)
        for passage, start in zip(passages, spans.start, strict=True):
            targets[(start + passage.anchors) // SHORTEST] = self._targets[passage.examples]
        return Pairs(rows, targets.reshape(self._rows, self._width // SHORTEST, -1))

    def loss(self, model: DomainModel, item: Pairs, key: PRNGKeyArray) -> Metrics:
        """Over the mean number of pairs in an item, so that every pair weighs the same."""
        logs = jax.nn.log_softmax(model(item.rows) + self._offsets)
        return {"loss": -(item.targets * logs).sum() / self._pairs}


def _without(example: Example, domain: bool, types: bool) -> Example:
    """Training sometimes hides these, so that the model also works where they are missing."""
    example = replace(example, domain=None) if domain else example
    return replace(example, head_type=None, tail_type=None) if types else example
