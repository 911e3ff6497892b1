"""The labelled pairs of a multi-domain task, and the labels, domains and types among them."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple, Self

from tfc_jax.data.crossre import COARSE_TYPES, TYPE_WORDS
from tfc_jax.data.example import Example
from tfc_jax.data.records import Spellings, key
from tfc_jax.data.sources import load_examples
from tfc_jax.errors import UserError


def domain_of(example: Example) -> str | None:
    return None if example.domain is None else key(example.domain)


def type_words(kind: str | None, types: str) -> str | None:
    """A type as a model with these `types` sees it. Only CrossRE's own have a coarse form."""
    if kind is None or types == "none":
        return None
    words = TYPE_WORDS.get(key(kind), key(kind))
    return COARSE_TYPES.get(words, words) if types == "coarse" else words


class Inventory(NamedTuple):
    """What a model has seen in training. Its last label is None if it learnt no relation."""

    labels: Sequence[str | None]
    domains: Sequence[str]
    types: Sequence[str]


@dataclass(frozen=True)
class PairSet:
    name: str
    examples: Sequence[Example]

    @classmethod
    def load(cls, source: str, all_pairs: bool, labels: Iterable[str | None] = ()) -> Self:
        """Labels are spelled as in `labels`.

        With `all_pairs`, every other pair of a sentence's entities has no relation.
        """
        spell = Spellings(labels)
        pairs = [
            replace(e, label=spell(e.label), other_labels=tuple(map(spell, e.other_labels)))
            for e in load_examples(source, all_pairs)
        ]
        listed = {(e.text, e.domain, e.head, e.tail) for e in pairs}
        pairs += [
            Example(text, head, tail, None, types[head], types[tail], domain)
            for (text, domain), types in _entities(pairs if all_pairs else ()).items()
            for head, tail in permutations(types, 2)
            if (text, domain, head, tail) not in listed
        ]
        return cls(Path(source).stem, pairs)

    def inventory(self, types: str) -> Inventory:
        labels: list[str | None] = [*sorted({label for e in self.examples for label in e.labels})]
        labels += [None] * any(example.label is None for example in self.examples)
        if len(labels) < 2:
            raise UserError(f"{self.name}: training needs at least two labels")
        kinds = {type_words(k, types) for e in self.examples for k in (e.head_type, e.tail_type)}
        domains = set(map(domain_of, self.examples))
        return Inventory(labels, sorted(filter(None, domains)), sorted(filter(None, kinds)))

    def digest(self) -> str:
        return hashlib.sha256(repr(self.examples).encode()).hexdigest()

    def subset(self, pairs: int) -> Self:
        """Whole sentences, chosen at random but repeatably, with about so many pairs."""
        chosen: list[Example] = []
        for examples in self._by_text():
            chosen += examples * (len(chosen) < pairs)
        return replace(self, examples=chosen)

    def hold_out(self) -> tuple[Self, Self]:
        """Sets aside whole sentences: up to a fifth of the pairs, and at most half of a label's."""
        spare = Counter({k: n // 2 for k, n in Counter(e.label for e in self.examples).items()})
        kept: list[Example] = []
        held: list[Example] = []
        for examples in self._by_text():
            labels = Counter(example.label for example in examples)
            if len(held) < len(self.examples) / 5 and labels <= spare:
                held += examples
                spare -= labels
            else:
                kept += examples
        if not any(example.labels for example in held):
            raise UserError(
                f"{self.name} has too few sentences to hold some out for validation; give "
                "data.validation, or skip training: tfc predict --examples takes them as they are"
            )
        return replace(self, examples=kept), type(self)(f"{self.name} (held out)", held)

    def _by_text(self) -> list[list[Example]]:
        texts: dict[str, list[Example]] = {}
        for example in self.examples:
            texts.setdefault(example.text, []).append(example)
        return random.Random(0).sample(list(texts.values()), len(texts))


def _entities(examples: Iterable[Example]) -> dict[tuple, dict[tuple[int, int], str | None]]:
    """Each sentence's entities, with their types."""
    entities: dict[tuple, dict[tuple[int, int], str | None]] = {}
    for e in examples:
        types = entities.setdefault((e.text, e.domain), {})
        for span, kind in ((e.head, e.head_type), (e.tail, e.tail_type)):
            types[span] = types.get(span) or kind
    return entities
