"""Turns examples into token arrays, with markers around the entities."""

from collections.abc import Sequence
from itertools import pairwise
from unicodedata import normalize

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from tfc_jax.data.example import Example
from tfc_jax.errors import UserError

# Columns: vocabulary id, role, distance to the head, distance to the tail.
Sentence = Int[np.ndarray, "length 4"]

# A role tells a marker from a literal "@" or "#". Nested entities' tokens are HEAD + TAIL.
PLAIN, HEAD, TAIL, BOTH, OPEN_HEAD, CLOSE_HEAD, OPEN_TAIL, CLOSE_TAIL = range(8)
NUM_ROLES = 8
_MARKERS = {OPEN_HEAD: "@", CLOSE_HEAD: "@", OPEN_TAIL: "#", CLOSE_TAIL: "#"}


class EntityTokenizer:
    """Writes `[CLS] … @ head @ … # tail # … [SEP]` in at most `max_length` tokens."""

    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A literal "[SEP]" is only text.
        self.tokenizer = tokenizer
        self.max_length = max_length
        self._first, self._last = tokenizer.encode("").ids

    def __call__(self, examples: Sequence[Example]) -> list[Sentence]:
        marked = [_mark(example) for example in examples]
        # The space makes byte-level vocabularies treat each piece as the start of a word.
        texts = [" " + normalize("NFC", text) for pieces in marked for text, _ in pieces]
        encodings = iter(self.tokenizer.encode_batch_fast(texts, add_special_tokens=False))
        sentences = []
        for example, pieces in zip(examples, marked, strict=True):
            ids, roles = [self._first], [PLAIN]
            for _, role in pieces:
                piece = next(encodings).ids
                ids += piece
                roles += [role] * len(piece)
            sentence = _with_distances([*ids, self._last], [*roles, PLAIN])
            sentences.append(self._crop(sentence, example))
        return sentences

    def _crop(self, sentence: Sentence, example: Example) -> Sentence:
        """Drops the tokens that are farthest from both entities."""
        if len(sentence) <= self.max_length:
            return sentence
        distance = np.abs(sentence[:, 2:]).min(axis=1)
        distance[[0, -1]] = 0
        if (needed := np.sum(distance == 0)) > self.max_length:
            raise UserError(
                f"the entities of {example.text[:60]!r}… take {needed} tokens with their markers, "
                f"but model.max_length is {self.max_length}"
            )
        return sentence[np.sort(np.argsort(distance, kind="stable")[: self.max_length])]


def _mark(example: Example) -> list[tuple[str, int]]:
    """The text cut at the entities' edges, with the markers put in: (piece, role) pairs."""
    text, head, tail = example.text, example.head, example.tail
    edges = [
        (head[1], CLOSE_HEAD),
        (tail[1], CLOSE_TAIL),
        (head[0], OPEN_HEAD),
        (tail[0], OPEN_TAIL),
    ]
    edges.sort(key=lambda edge: edge[0])  # Stable: an entity closes before its neighbour opens.
    pieces = []
    for (start, _), (end, marker) in pairwise([(0, PLAIN), *edges, (len(text), PLAIN)]):
        if words := " ".join(text[start:end].split()):
            role = HEAD * (head[0] <= start < head[1]) + TAIL * (tail[0] <= start < tail[1])
            pieces.append((words, role))
        if marker != PLAIN:
            pieces.append((_MARKERS[marker], marker))
    return pieces


def _with_distances(ids: list[int], roles: list[int]) -> Sentence:
    """Adds each token's signed distance to each entity, which is 0 from marker to marker."""
    position = np.arange(len(ids))
    distances = [
        position - position.clip(roles.index(opening), roles.index(closing))
        for opening, closing in ((OPEN_HEAD, CLOSE_HEAD), (OPEN_TAIL, CLOSE_TAIL))
    ]
    return np.array([ids, roles, *distances], np.int32).T
