"""The entities of a text, their pairs, and the relations found among them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from tfc_jax.data.example import Example, Label, check_text
from tfc_jax.data.spans import mentions
from tfc_jax.errors import UserError

MAX_WORDS_APART = 100
MAX_PAIRS = 10_000


class Entity(NamedTuple):
    """`start` and `end` count characters, and the end is exclusive."""

    text: str
    start: int
    end: int
    type: str | None = None


class Relation(NamedTuple):
    head: Entity
    tail: Entity
    label: Label
    score: float


def find_entities(text: str, entities: Iterable[Any]) -> list[Entity]:
    """Each mention once, in the text's order. A name stands for all its mentions."""
    if not isinstance(text, str):
        raise UserError(f"expected one text, not {text!r:.60}")
    check_text(text)
    exact: list[Entity] = []
    named: list[Entity] = []
    for number, entity in enumerate(entities):
        if isinstance(entity, Entity):  # Its edges may lie inside a word, as a tokenizer cut it.
            if entity.start < 0 or text[entity.start : entity.end] != entity.text:
                raise UserError(f"entities[{number}]: {entity.text!r} is not at its offsets")
            exact.append(entity)
            continue
        place, kind = _place_and_type(entity)
        spans = mentions(text, place, f"entities[{number}]")
        kind = None if kind is None else str(kind)
        (exact if len(spans) == 1 else named).extend(
            Entity(text[a:b], a, b, kind) for a, b in spans
        )
    found: dict[tuple[int, int], Entity] = {}
    for entity in exact + named:
        if (entity.start, entity.end) not in found or entity.type:
            found[entity.start, entity.end] = entity
    # Of a name's several mentions, one inside another entity is only a part of that entity.
    optional, kept, reach = set(named) - set(exact), [], 0
    for entity in sorted(found.values(), key=lambda entity: (entity.start, -entity.end)):
        if entity.end > reach or entity not in optional:
            kept.append(entity)
        reach = max(reach, entity.end)
    return kept


def _place_and_type(entity: Any) -> tuple[Any, Any]:
    match entity:
        case Mapping():
            place = (
                [entity["start"], entity.get("end")] if "start" in entity else entity.get("text")
            )
            return place, entity.get("type", entity.get("label"))
        case [Integral() as start, Integral() as end, kind]:
            return [start, end], kind
        case [place, str() | None as kind]:
            return place, kind
    return entity, None


def ordered_pairs(text: str, entities: Sequence[Entity]) -> dict[tuple[Entity, Entity], Example]:
    """Both orders of every two names that are near enough to be in one sentence."""
    gaps = [space.start() for space in re.finditer(r"\s+", text)]
    pairs = {}
    for number, first in enumerate(entities):
        for second in entities[number + 1 :]:
            if bisect_left(gaps, second.start) - bisect_left(gaps, first.end) > MAX_WORDS_APART + 1:
                break
            if first.text == second.text:  # two mentions of one thing
                continue
            for head, tail in ((first, second), (second, first)):
                spans = (head.start, head.end), (tail.start, tail.end)
                pairs[head, tail] = Example(text, *spans, None, head.type, tail.type)
            if len(pairs) > MAX_PAIRS:
                raise UserError(
                    f"the {len(entities)} entities make more than {MAX_PAIRS:,} pairs; "
                    "split the text into sentences (in spaCy, add a sentencizer)"
                )
    return pairs
