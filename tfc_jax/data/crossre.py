"""CrossRE's file format and entity types (Bassignana and Plank 2022)."""

import re
from itertools import permutations
from typing import Any

from tfc_jax.data.records import Fields
from tfc_jax.errors import UserError

_COARSE = {
    "person": "person, musical artist, politician, researcher, scientist, writer",
    "organisation": "organisation, band, political party, university",
    "location": "location, country",
    "event": "event, conference, election",
    "misc": "misc, academic journal, album, algorithm, astronomical object, award, book, "
    "chemical compound, chemical element, discipline, enzyme, field, literary genre, magazine, "
    "metrics, musical instrument, music genre, poem, product, program lang, protein, song, task, "
    "theory",
}
# The files write a type with no spaces.
TYPE_WORDS = {w.replace(" ", ""): w for types in _COARSE.values() for w in types.split(", ")}
COARSE_TYPES = {w: coarse for coarse, types in _COARSE.items() for w in types.split(", ")}

_OWN = ("sentence", "ner", "relations")


def is_sentence(record: Fields) -> bool:
    return all(isinstance(record.get(name), list) for name in _OWN)


def pair_records(record: Fields, all_pairs: bool) -> list[dict[str, Any]]:
    """A record for each labelled pair and, with `all_pairs`, for each other pair of entities."""
    shared = {name: value for name, value in record.items() if name not in _OWN}
    if named := re.fullmatch(r"(.+)-(train|dev|test)-\d+", str(record.get("doc_key"))):
        shared.setdefault("domain", named[1])
    labels: dict[tuple[tuple[int, int], ...], list[Any]] = {}
    try:
        types = {(start, end + 1): kind for start, end, kind in record["ner"]}
        for a, b, c, d, label, *_ in record["relations"]:
            labels.setdefault(((a, b + 1), (c, d + 1)), []).append(label)
    except (TypeError, ValueError) as error:
        raise UserError(f"not in CrossRE's format: {error}") from None
    for pair in permutations(types, 2) if all_pairs else ():
        labels.setdefault(pair, [None])
    return [
        shared
        | {"tokens": record["sentence"], "h": {"pos": [*head]}, "t": {"pos": [*tail]}}
        | {"head_type": types.get(head), "tail_type": types.get(tail), "label": first}
        | ({"other_labels": others} if others else {})
        for (head, tail), (first, *others) in labels.items()
    ]
