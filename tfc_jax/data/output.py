"""Writes records, whole or not at all, in the format that a file's name implies."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from tfc_jax import storage
from tfc_jax.data.records import Fields
from tfc_jax.data.tables import write_table
from tfc_jax.errors import UserError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".jsonl", ".ndjson", ".json", *_SEPARATORS)


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise UserError(f"{path} is an input, and would be overwritten; choose another --output")
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{path}: the output's name must end in one of {', '.join(_SUFFIXES)}")
    if path.is_dir():
        raise UserError(f"{path} is a folder")
    if not path.parent.is_dir():
        raise UserError(f"{path}: the folder {path.parent} does not exist")


def write_records(path: Path | None, records: Iterable[Fields], names: Sequence[str]) -> None:
    """With no path, JSON Lines go to standard output. `names` are a table's columns."""
    if path is None:
        # JSON's own escapes keep the text whole on a console that is not UTF-8.
        _write_lines(sys.stdout, records, escape=(sys.stdout.encoding or "").lower() != "utf-8")
        return
    suffix = path.suffix.lower()
    with (
        storage.replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if suffix in _SEPARATORS:
            write_table(file, records, names, _SEPARATORS[suffix])
        elif suffix == ".json":
            file.write("[")
            for number, record in enumerate(records):
                file.write((",\n" if number else "\n") + json.dumps(record, ensure_ascii=False))
            file.write("\n]\n")
        else:
            _write_lines(file, records, escape=False)


def _write_lines(file: TextIO, records: Iterable[Fields], escape: bool) -> None:
    for record in records:
        file.write(json.dumps(record, ensure_ascii=escape) + "\n")
