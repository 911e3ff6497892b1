"""A corpus after encoding. Each sentence is encoded once, and episodes index the result."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Draw
from tfc_jax.data.negatives import other_pair
from tfc_jax.data.tokens import EntityTokenizer, Sentence
from tfc_jax.errors import UserError
from tfc_jax.inference.scores import Encoded, Matcher, Scores

Text = Literal["", "names", "descriptions"]

ALTERED_PER_RELATION = 20


class Trial(NamedTuple):
    """An episode, with the relation of each of its classes."""

    draw: Draw
    relations: Sequence[str]


class EncodedCorpus:
    def __init__(self, corpus: Corpus, matcher: Matcher, tokenize: EntityTokenizer) -> None:
        self.corpus, self._matcher, self._tokenize = corpus, matcher, tokenize
        self.encoded = matcher.encode(corpus.sentences, f"Encoding {corpus.name}")

    @cached_property
    def texts(self) -> list[Text]:
        """The kinds of relation text that both the corpus and the model have."""
        about = self.corpus.descriptions.values() if self._matcher.reads_text else ()
        texts: list[Text] = [""]
        if any(relation.name for relation in about):
            texts.append("names")
        if any(relation.description for relation in about):
            texts.append("descriptions")
        return texts

    @cached_property
    def _encoded_texts(self) -> dict[tuple[Text, str], Encoded]:
        sentences = {
            (text, label): self._tokenize.describe(about.name, description)
            for label, about in self.corpus.descriptions.items()
            for text in self.texts[1:]
            if (description := about.description * (text == "descriptions")) or about.name
        }
        return dict(zip(sentences, self._matcher.encode(list(sentences.values())), strict=True))

    @cached_property
    def altered(self) -> dict[str, Int[np.ndarray, "pairs 2"]]:
        """Some sentences' numbers, beside those of their `swapped` or `other` pair of entities."""
        rng = np.random.default_rng(0)
        pairs: dict[str, list[tuple[int, int]]] = {"swapped": [], "other": []}
        sentences: list[Sentence] = []
        for number in self.corpus.sample(ALTERED_PER_RELATION):
            if (example := self.corpus.examples[number]).label is None:
                continue
            swapped = (
                None if self.corpus.descriptions[example.label].symmetric else example.swapped()
            )
            for kind, changed in (("swapped", swapped), ("other", other_pair(example, rng))):
                with contextlib.suppress(UserError):  # The new entity may be too long.
                    for sentence in self._tokenize([changed] if changed else []):
                        pairs[kind].append((number, len(self.encoded) + len(sentences)))
                        sentences.append(sentence)
        self.encoded += self._matcher.encode(sentences, "Encoding negatives")
        return {kind: np.array(numbers, int).reshape(-1, 2) for kind, numbers in pairs.items()}

    def score(self, trials: Sequence[Trial], text: Text) -> Scores:
        """The scores of all the trials' queries, one after another."""
        known = self._encoded_texts if text else {}
        texts = [[known.get((text, label)) for label in trial.relations] for trial in trials]
        scores = self._matcher.episodes(self.encoded, [trial.draw for trial in trials], texts)
        return Scores(*(x.reshape(-1, *x.shape[2:]) for x in scores))

    def can_describe(self, text: Text) -> bool:
        """Whether every relation has such a text, as a setting with no examples needs."""
        return bool(text) and all(
            (text, label) in self._encoded_texts for label in self.corpus.descriptions
        )
