"""Reads the records of a file in any supported format, a line at a time where the format allows."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tfc_jax.data import crossre
from tfc_jax.data.example import Example
from tfc_jax.data.records import (
    Fields,
    Spellings,
    key,
    other_labels,
    standardised,
    to_example,
    to_label,
)
from tfc_jax.data.tables import find_header, read_table
from tfc_jax.errors import UserError, at

Records = Iterator[tuple[str, Fields]]  # Each comes with its place, such as "line 3".

_LOOK_AHEAD = 30  # lines
_NOT_UTF8 = "the file is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')"
_WRAPPERS = ("data", "examples", "items", "records", "rows", "sentences")  # keys, not labels
_SEMEVAL_SENTENCE = re.compile(r'(\d+)\t"(.*)"\s*')


def read_records(path: Path, all_pairs: bool = False, name: str = "") -> Records:
    """Errors name the file, or give it another `name`, and so do the places."""
    name = name or str(path)
    with at(name), path.open(encoding="utf-8-sig", newline="") as file:
        try:
            first = list(islice(file, _LOOK_AHEAD))
            records = _parse(path.suffix.lower(), first, chain(first, file))
            for place, fields in pairs_of(records, all_pairs):
                yield f"{name}: {place}", fields
        except UnicodeDecodeError:
            raise UserError(_NOT_UTF8) from None


def pairs_of(records: Records, all_pairs: bool) -> Records:
    """The same records, but for a sentence in CrossRE's format, which holds several pairs."""
    for place, fields in records:
        if crossre.is_sentence(fields):
            with at(place):
                pairs = crossre.pair_records(fields, all_pairs)
            yield from ((place, pair) for pair in pairs)
        else:
            yield place, fields


def read_examples(path: Path, all_pairs: bool = False) -> list[Example]:
    if not (examples := labelled(read_records(path, all_pairs))):
        raise UserError(f"{path}: the file has no examples")
    return examples


def labelled(records: Records) -> list[Example]:
    """Labels that differ in case or spacing alone are one label."""
    spell = Spellings()
    examples = []
    for place, fields in records:
        with at(place):
            example, label, others = to_example(fields), to_label(fields), other_labels(fields)
        examples.append(
            replace(example, label=spell(label), other_labels=tuple(map(spell, others)))
        )
    return examples


def _parse(suffix: str, first: list[str], lines: Iterator[str]) -> Records:
    start = next((line.strip() for line in first if line.strip()), "")
    if "\0" in start:
        raise UserError(_NOT_UTF8)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\[?\s*\{\s*"|[\[{]$', start):
        return _json(start, lines)
    if _SEMEVAL_SENTENCE.fullmatch(start):
        return _semeval(lines)
    if header := find_header(first):
        return read_table(lines, header)
    if suffix in (".csv", ".tsv") and start:
        raise UserError(
            "found no header; the first row must name the columns, such as text,head,tail,label"
        )
    return ((place, {"text": line.strip()}) for place, line in _numbered(lines))


def _numbered(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    return ((f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip())


def _semeval(lines: Iterator[str]) -> Records:
    """A numbered sentence, then its label and a comment unless it is from the test file."""
    record: tuple[str, dict[str, Any]] | None = None
    for place, line in _numbered(lines):
        if sentence := _SEMEVAL_SENTENCE.fullmatch(line):
            if record:
                yield record
            record = place, {"id": int(sentence[1]), "text": sentence[2]}
        elif record and line.startswith("Comment"):
            record[1]["comment"] = line.partition(":")[2].strip()
        elif record and "label" not in record[1] and "\t" not in line.strip():
            record[1]["label"] = None if line.strip() == "Other" else line.strip()
        else:
            raise UserError(f'{place}: expected a number, a tab and a sentence in "quotes"')
    if record:
        yield record


def _json(start: str, lines: Iterator[str]) -> Records:
    try:
        one_per_line = not start or not isinstance(json.loads(start), list)
    except ValueError, RecursionError:
        one_per_line = start.startswith("{") and start.endswith("}")
    if not one_per_line:
        yield from _json_records("", _loads("".join(lines)))
        return
    for place, line in _numbered(lines):
        with at(place):
            value = _loads(line.strip())
        yield from _json_records(place, value)


def _loads(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise UserError(f"not valid JSON: {error}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # By default a relation that is listed twice would lose its first examples.
    fields = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the key {name!r} occurs twice in one object")
        fields[name] = value
    return fields


def _json_records(place: str, value: Any) -> Records:
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _record(f"{place}, record {number}".lstrip(", "), item)
    elif isinstance(value, dict) and not {"text", "tokens", "label"} & standardised(value).keys():
        yield from _by_relation(place, value)
    else:
        yield from _record(place or "record 1", value)


def _by_relation(place: str, relations: dict[str, Any]) -> Records:
    """FewRel's layouts: each relation with its examples, or with its name and description."""
    for label, value in relations.items():
        where = f"relation {label!r}"
        match value:
            case [str(name), str(description)] if "</" not in name:
                yield where, {"label": label, "name": name, "description": description}
            case list():
                for number, item in enumerate(value, 1):
                    for at_item, fields in _record(f"{where}, example {number}", item):
                        is_ready = key(label) in _WRAPPERS or "label" in standardised(fields)
                        yield at_item, fields if is_ready else {"label": label, **fields}
            case dict():
                yield where, {"label": label, **value}
            case _:
                yield place or where, {"label": label, "description": value}


def _record(place: str, value: Any) -> Records:
    match value:
        case dict():
            yield place, value
        case str():
            yield place, {"text": value}
        case _:
            raise UserError(f"{place}: expected an object or a tagged sentence, not {value!r:.60}")
