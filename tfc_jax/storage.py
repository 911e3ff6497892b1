"""Finds, reads and writes the files of a run or a model."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfc_jax.errors import UserError

FORMAT = 1
BUNDLED = {name: Path(__file__).with_name("adapters") / name for name in ("base", "small")}


def model_folder(model: str | os.PathLike[str]) -> Path:
    """The folder of a bundled model, of a saved one, or of the model that a run has saved."""
    if isinstance(model, str) and model in BUNDLED:
        return BUNDLED[model]
    if not (folder := Path(model).expanduser()).is_dir():
        raise UserError(f"the model {model} is neither a folder nor one of {', '.join(BUNDLED)}")
    return (
        folder / "model"
        if not (folder / "model.json").exists() and (folder / "model").is_dir()
        else folder
    )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """No file is replaced until all of them are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        for name, content in reversed(list(files.items())):
            stack.enter_context(replacing(folder / name)).write_bytes(content)


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"


def record_bytes(record: dict[str, Any]) -> bytes:
    return json_bytes({"format": FORMAT, **record})


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        version = int(record.pop("format"))
    except FileNotFoundError:
        raise UserError(f"{path.parent} has no {path.name}") from None
    except ValueError, KeyError, TypeError, AttributeError:
        raise UserError(f"{path} is damaged, or was not written by tfc") from None
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, but this release reads up to {FORMAT}: upgrade"
        )
    return record
