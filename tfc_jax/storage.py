"""Reads and writes the JSON files that describe a run or a model."""

import json
from pathlib import Path
from typing import Any

from tfc_jax.errors import UserError

FORMAT = 1


def write_file(path: Path, content: bytes) -> None:
    """Replaces the file in one step, so that it is never half written."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_file(path, json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_json(path, {"format": FORMAT, **record})


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        version = int(record.pop("format"))
    except FileNotFoundError:
        raise UserError(f"{path.parent} has no {path.name}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged, or was not written by tfc") from None
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, but this release reads up to {FORMAT}: upgrade"
        )
    return record
