"""Turns examples into token arrays, with markers around the entities."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from unicodedata import normalize

import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer

from tfc_jax.data.example import Example
from tfc_jax.errors import UserError

# Columns: vocabulary id, role, distance to the head, distance to the tail.
Sentence = Int[np.ndarray, "length 4"]
Pieces = list[tuple[str, int]]  # parts of a text, each with its role

# A role tells a marker from a literal "@" or "#". Nested entities' tokens are HEAD + TAIL.
PLAIN, HEAD, TAIL, BOTH, OPEN_HEAD, CLOSE_HEAD, OPEN_TAIL, CLOSE_TAIL = range(8)
NUM_ROLES = 8
DESCRIPTION_LENGTH = 40  # tokens
MARKERS = {OPEN_HEAD: "@", CLOSE_HEAD: "@", OPEN_TAIL: "#", CLOSE_TAIL: "#"}


class EntityTokenizer:
    """Writes `[CLS] … @ head @ … # tail # … [SEP]` in at most `max_length` tokens."""

    def __init__(self, tokenizer: Tokenizer, max_length: int) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A literal "[SEP]" is only text.
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.context = 0  # as in `near_tokens`
        self._first, self._last = tokenizer.encode("").ids

    def __call__(self, examples: Sequence[Example]) -> list[Sentence]:
        marked = self._encode([_mark(example, self.max_length) for example in examples])
        return [
            self._crop(_with_distances(ids, roles), example)
            for (ids, roles), example in zip(marked, examples, strict=True)
        ]

    def check(self, example: Example) -> None:
        """Refuses an example whose entities do not fit. It is quick where they plainly do."""
        if len(example.entities().encode()) + 16 > self.max_length:
            self([example])

    def describe(self, name: str, description: str = "") -> Sentence:
        """A relation's text, as `[CLS] @ name # : description [SEP]`. The name is both entities."""
        limit = min(DESCRIPTION_LENGTH, self.max_length)
        pieces = [("@", OPEN_HEAD), (name or description, BOTH), ("#", OPEN_TAIL)]
        if name and description:
            pieces.append((f": {description}", PLAIN))
        [(ids, roles)] = self._encode([pieces])
        sentence = np.zeros((len(ids), 4), np.int32)
        sentence[:, :2] = np.transpose([ids, roles])
        return np.concatenate([sentence[:-1][: limit - 1], sentence[-1:]])

    def _encode(self, marked: Sequence[Pieces]) -> Iterator[tuple[list[int], list[int]]]:
        # The space makes byte-level vocabularies treat each piece as the start of a word.
        texts = [" " + normalize("NFC", text) for pieces in marked for text, _ in pieces]
        encodings = iter(self.tokenizer.encode_batch_fast(texts, add_special_tokens=False))
        for pieces in marked:
            ids, roles = [self._first], [PLAIN]
            for _, role in pieces:
                piece = next(encodings).ids
                ids += piece
                roles += [role] * len(piece)
            yield [*ids, self._last], [*roles, PLAIN]

    def _crop(self, sentence: Sentence, example: Example) -> Sentence:
        if len(sentence) <= self.max_length and not self.context:
            return sentence
        distance = np.abs(sentence[:, 2:]).min(axis=1)
        distance[[0, -1]] = 0
        is_between = sentence[:, 2] * sentence[:, 3] < 0
        return sentence[near_tokens(distance, is_between, self.context, self.max_length, example)]


def near_tokens(
    distance: Int[np.ndarray, " length"],
    is_between: Bool[np.ndarray, " length"],
    context: int,
    limit: int,
    example: Example,
) -> Int[np.ndarray, " kept"]:
    """The places of at most `limit` tokens, the nearest to an entity. Those at 0 always stay.

    A `context` above 0 keeps only so many beside each entity, and twice as many between the two.
    """
    if (needed := np.sum(distance == 0)) > limit:
        raise UserError(
            f"the entities of {example.text[:60]!r}… take {needed} tokens, "
            f"but the model's max_length leaves room for {limit}"
        )
    near = np.flatnonzero(distance / (1 + is_between) <= (context or np.inf))
    return np.sort(near[np.argsort(distance[near], kind="stable")[:limit]])


def _mark(example: Example, max_length: int) -> Pieces:
    """The text cut at the entities' edges, with the markers put in."""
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
        if words := text[start:end].split():
            role = HEAD * (head[0] <= start < head[1]) + TAIL * (tail[0] <= start < tail[1])
            del words[max_length:-max_length]  # They would be cropped, so spare the tokenizer.
            pieces.append((" ".join(words), role))
        if marker != PLAIN:
            pieces.append((MARKERS[marker], marker))
    return pieces


def _with_distances(ids: list[int], roles: list[int]) -> Sentence:
    """Adds each token's signed distance to each entity, which is 0 from marker to marker."""
    position = np.arange(len(ids))
    distances = [
        position - position.clip(roles.index(opening), roles.index(closing))
        for opening, closing in ((OPEN_HEAD, CLOSE_HEAD), (OPEN_TAIL, CLOSE_TAIL))
    ]
    return np.array([ids, roles, *distances], np.int32).T
