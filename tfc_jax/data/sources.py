"""Finds the examples that a config or a command names: a known split, or a file."""

import contextlib
import os
import sys
from pathlib import Path

from tfc_jax.data.demo import DEMO_SPLITS, read_demo
from tfc_jax.data.example import Example
from tfc_jax.data.fewrel import read_fewrel
from tfc_jax.errors import UserError

FEWREL_URL = (
    "https://raw.githubusercontent.com/thunlp/FewRel/278a2315d2138810a379cd8d5718914dc56e2582/data"
)
FEWREL_FILES = {  # size in bytes, SHA-256
    "train_wiki": (14298985, "8e9e58a05d559be773cbe18a8d4a16ba17e6d397663f9f05a056f894a94b92c1"),
    "val_wiki": (3534147, "76bb44c2485b6faed358a3ce040eadafcc8a8835245cd7e6afc1bef672d4a0bf"),
    "val_semeval": (2203006, "fd79cf35481f6596c23b92cd3ded3265481f3027a4b78d99921104f8fe632eb5"),
    "val_pubmed": (432600, "fc0f13b534f6664fe0d8aec231d7590313bc6510d00dbc1b6746147f6a2b46e6"),
}
SPLITS = (*FEWREL_FILES, *DEMO_SPLITS)


def locate(source: str) -> str:
    """A split's name as it is, or a file's absolute path, so that it holds in any folder."""
    if source in SPLITS:
        return source
    if not (path := Path(source).expanduser()).is_file():
        raise UserError(f"{source} is neither a file nor one of the splits {', '.join(SPLITS)}")
    return str(path.resolve())


def load_examples(source: str) -> list[Example]:
    if source in DEMO_SPLITS:
        return read_demo(source)
    if source not in FEWREL_FILES:
        return read_fewrel(Path(locate(source)))
    if folder := os.environ.get("TFC_DATA"):
        if not (path := Path(folder, "fewrel", f"{source}.json").expanduser()).is_file():
            raise UserError(f"TFC_DATA is set, but {path} does not exist")
        return read_fewrel(path)
    return _download(source)


def _download(split: str) -> list[Example]:
    from tfc_jax.data.tfds_builders import load_split  # slow to import

    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is for results.
            return load_split(split)
    except Exception as error:  # Network and checksum errors have no common base.
        raise UserError(
            f"could not download FewRel: {str(error).strip().splitlines()[0]}\n"
            f"To use a local copy, save {FEWREL_URL}/{split}.json "
            f"as DIR/fewrel/{split}.json and set TFC_DATA=DIR."
        ) from None
