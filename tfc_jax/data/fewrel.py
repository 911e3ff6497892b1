"""Reads FewRel's format: `{relation: [{"tokens": [...], "h": entity, "t": entity}, ...]}`."""

import json
from pathlib import Path
from typing import Any

from tfc_jax.data.example import Example, Span
from tfc_jax.errors import UserError


def read_fewrel(path: Path) -> list[Example]:
    """The examples of a FewRel file, in the file's order."""
    try:
        relations = json.loads(path.read_bytes(), object_pairs_hook=_unique_keys)
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(relations, dict) or not all(isinstance(v, list) for v in relations.values()):
        raise UserError(f"{path}: expected an object that maps each relation to a list of examples")
    examples = []
    for label, records in relations.items():
        for number, record in enumerate(records, start=1):
            try:
                examples.append(_example(record, label))
            except UserError as error:
                raise UserError(f"{path}: relation {label!r}, example {number}: {error}") from None
    if not examples:
        raise UserError(f"{path}: the file has no examples")
    return examples


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # By default a relation that is listed twice would lose its first examples.
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} occurs twice in one object")
        fields[key] = value
    return fields


def _example(record: Any, label: str) -> Example:
    match record:
        case {"tokens": list(words), "h": head, "t": tail} if all(type(w) is str for w in words):
            return Example.from_words(words, _mention("h", head), _mention("t", tail), label)
    raise UserError('expected "tokens" (a list of strings), "h" and "t"')


def _mention(field: str, entity: Any) -> Span:
    """The first mention, as everyone who reports on FewRel takes it."""
    match entity:
        case [_, _, [[int(start), *_] as positions, *_]]:
            end = start + len(positions)
            if positions != list(range(start, end)):
                raise UserError(f'the positions of "{field}" are not consecutive: {positions}')
            return start, end
    raise UserError(f'expected "{field}" to be [name, id, [[token positions], ...]]')
