"""Turns pairs into tokens for the multi-domain model, with their domains and entity types."""

import logging
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict
from tokenizers import Regex, Tokenizer, normalizers

from tfc_jax.data.example import Example, Span
from tfc_jax.data.packing import Grid
from tfc_jax.data.pairset import Inventory, domain_of, type_words
from tfc_jax.data.tokens import HEAD, MARKERS, OPEN_HEAD, OPEN_TAIL, PLAIN, TAIL, near_tokens

log = logging.getLogger(__name__)

LONGEST_NAME = 8  # tokens of a domain or a type that is spelled out
OVERHEAD = 7 + 3 * LONGEST_NAME  # the most that special tokens, markers and names add to a text
ROOM_FOR_PAIRS = 64  # tokens; a text with more pairs is encoded several times

Tokens = Int[np.ndarray, "length 5"]  # Its columns are the first five of PassageRows.


class PassageRows(NamedTuple):
    """Packed passages. A passage is a text with the markers of one or more of its pairs."""

    ids: Grid  # A new token's is below 0.
    roles: Grid
    place: Grid  # the position that the encoder sees
    pair: Grid  # Tokens of a pair above 0 are seen by that pair alone.
    domain: Grid  # 1 + its place in the inventory, or 0
    position: Grid
    sentence: Grid


class Passage(NamedTuple):
    tokens: Tokens
    examples: list[int]  # in the order of their markers

    @property
    def anchors(self) -> Int[np.ndarray, " pairs"]:
        """Where each pair's first marker is."""
        return np.flatnonzero(self.tokens[:, 1] == OPEN_HEAD)


class _Text(NamedTuple):
    ids: Int[np.ndarray, " length"]
    offsets: Int[np.ndarray, "length 2"]

    def locate(self, span: Span) -> Span:
        """The tokens that overlap a span of characters, or the next one if none does."""
        first = min(int(self.offsets[:, 1].searchsorted(span[0], "right")), len(self.ids) - 1)
        return first, max(first + 1, int(self.offsets[:, 0].searchsorted(span[1])))


class PassageTokenizer:
    """Markers stand around their entities, or with `one_pass` after the text, at their positions.

    The text does not see markers that follow it, so all its pairs can share one encoding
    (Zhong and Chen 2021).
    """

    def __init__(self, tokenizer: Tokenizer, config: ConfigDict, inventory: Inventory) -> None:
        self._config, self._inventory = config.head, inventory
        self._budget = config.max_length - OVERHEAD
        self.width = config.max_length + ROOM_FOR_PAIRS * config.head.one_pass
        self._tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self._tokenizer.encode_special_tokens = True
        tidy = [
            normalizers.NFC(),
            normalizers.Prepend(" "),
            normalizers.Replace(Regex(r"\s+"), " "),
        ]
        own = filter(None, [tokenizer.normalizer])
        self._tokenizer.normalizer = normalizers.Sequence([*tidy, *own])
        self._first, self._last = tokenizer.encode("").ids
        self._marker = lru_cache(1024)(self._marker_of)
        self._prefix = lru_cache(1024)(self._prefix_of)

    def __call__(self, examples: Sequence[Example]) -> list[Passage]:
        distinct = list(dict.fromkeys(example.text for example in examples))
        encodings = self._tokenizer.encode_batch(distinct, add_special_tokens=False)
        texts = {
            text: _Text(np.array(e.ids or [self._last]), np.array(e.offsets or [(0, 0)]))
            for text, e in zip(distinct, encodings, strict=True)
        }
        groups: dict[tuple, tuple[Tokens, list[tuple[int, Tokens]]]] = {}
        for number, example in enumerate(examples):
            ids, spans = self._crop(texts[example.text], example)
            prefix, domain = self._prefix(domain_of(example))
            head, tail = ((a + len(prefix), b + len(prefix)) for a, b in spans)
            if (group := (ids.tobytes(), prefix, domain)) not in groups:
                text = np.zeros((len(prefix) + len(ids) + 1, 5), np.int32)
                text[:, 0], text[:, 2] = [*prefix, *ids, self._last], range(len(text))
                text[:, 4] = domain
                groups[group] = text, []
            groups[group][1].append((number, self._markers(example, head, tail, domain)))
        arrange = self._after if self._config.one_pass else _around
        return [passage for text, pairs in groups.values() for passage in arrange(text, pairs)]

    def check(self, example: Example) -> None:
        """Refuses an example whose entities do not fit. It is quick where they plainly do."""
        if len(example.entities().encode()) + 4 > self._budget:
            self([example])

    def _crop(self, text: _Text, example: Example) -> tuple[np.ndarray, list[Span]]:
        spans = [text.locate(example.head), text.locate(example.tail)]
        place = np.arange(len(text.ids))
        distance = np.minimum(*(np.abs(place - place.clip(a, b - 1)) for a, b in spans))
        is_between = (min(spans)[0] <= place) & (place < max(end for _, end in spans))
        kept = near_tokens(distance, is_between, self._config.context, self._budget, example)
        return text.ids[kept], [(start, end) for start, end in kept.searchsorted(spans).tolist()]

    def _markers(self, example: Example, head: Span, tail: Span, domain: int) -> Tokens:
        entities = (OPEN_HEAD, example.head_type, head), (OPEN_TAIL, example.tail_type, tail)
        return np.array(
            [
                (token, role, end - 1 if role == opening + 1 else start, 0, domain)
                for opening, kind, (start, end) in entities
                for token, role in self._marker(opening, kind)
            ],
            np.int32,
        )

    def _marker_of(self, opening: int, kind: str | None) -> list[tuple[int, int]]:
        """The ids and roles of an entity's opening marker, its type's words and its closing one."""
        words, types = type_words(kind, self._config.types), self._inventory.types
        roles = opening, opening + 1
        if self._config.spelled:
            sign = self._ids(MARKERS[opening])[0]
            named = self._spell(words, types) if words and types else []
            inside = HEAD if opening == OPEN_HEAD else TAIL
            return [(sign, roles[0]), *((token, inside) for token in named), (sign, roles[1])]
        number = self._number(words, types, "entity type")
        return [(-1 - (4 * number + role - OPEN_HEAD), role) for role in roles]

    def _prefix_of(self, domain: str | None) -> tuple[tuple[int, ...], int]:
        """The tokens before the text, and the number of its domain's embedding."""
        config, inventory = self._config, self._inventory
        if config.domain == "none" or domain is None or not inventory.domains:
            return (self._first,), 0
        if config.domain == "marker" and config.spelled:
            named = self._spell(domain, inventory.domains)
            return (self._first, *named, *self._ids(":") * bool(named)), 0
        number = self._number(domain, inventory.domains, "domain")
        if config.domain == "embedding" or not number:
            return (self._first,), number
        return (self._first, -(4 * (1 + len(inventory.types)) + number)), 0

    def _ids(self, words: str) -> list[int]:
        return self._tokenizer.encode(words, add_special_tokens=False).ids[:LONGEST_NAME]

    def _spell(self, name: str, known: Sequence[str]) -> list[int]:
        ids = self._ids(name)
        if (first := next((k for k in known if self._ids(k) == ids), name)) != name:
            log.warning("The encoder cannot tell %r from %r, so it is left out.", name, first)
            return []
        return ids

    def _number(self, name: str | None, known: Sequence[str], what: str) -> int:
        if name in known:
            return 1 + known.index(name)
        if name is not None and known:
            log.warning("The %s %r was not in the training data, so it is left out.", what, name)
        return 0

    def _after(self, text: Tokens, pairs: list[tuple[int, Tokens]]) -> Iterator[Passage]:
        numbers: list[int] = []
        parts, length = [text], len(text)
        for number, markers in pairs:
            if length + len(markers) > self.width:
                yield Passage(np.concatenate(parts), numbers)
                parts, numbers, length = [text], [], len(text)
            markers[:, 3] = len(parts)
            parts.append(markers)
            numbers.append(number)
            length += len(markers)
        yield Passage(np.concatenate(parts), numbers)


def _around(text: Tokens, pairs: list[tuple[int, Tokens]]) -> Iterator[Passage]:
    for number, markers in pairs:
        tokens = np.concatenate([text, markers])
        roles, place = tokens[:, 1], tokens[:, 2]
        is_text = roles == PLAIN
        closes = np.isin(roles, [OPEN_HEAD + 1, OPEN_TAIL + 1])
        order = np.argsort(3 * place + is_text + 2 * closes, kind="stable")
        for opening, inside in ((OPEN_HEAD, HEAD), (OPEN_TAIL, TAIL)):
            first, last = place[roles == opening], place[roles == opening + 1]
            roles += inside * (is_text & (first <= place) & (place <= last))
        tokens = tokens[order]
        tokens[:, 2] = range(len(tokens))
        yield Passage(tokens, [number])
