"""Finds the examples that a config or a command names: a known split, or a file."""

import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path

from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples
from tfc_jax.data.relations import Description, read_descriptions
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
FEWREL_NAMES = (80278, "eeedd25512a8e4c2bc06b78009836d27de81807bcba6ed929debd5cd713c07ea")
FEWREL_SYMMETRIC = ("P26", "P460", "P3373")  # spouse, said to be the same as, sibling
DEMO_SPLITS = ("demo_train", "demo_val")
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
        return read_examples(Path(__file__).with_name(f"{source}.tsv"))
    if source not in FEWREL_FILES:
        return read_examples(Path(locate(source)))
    return read_examples(path) if (path := _local(source)) else _download(source)[0]


def load_descriptions(source: str) -> dict[str, Description]:
    """The descriptions that come with a split: Wikidata's, for FewRel 1.0."""
    if source not in ("train_wiki", "val_wiki"):
        return {}
    found = read_descriptions(path) if (path := _local("pid2name")) else _download(source)[1]
    return {label: replace(d, symmetric=label in FEWREL_SYMMETRIC) for label, d in found.items()}


def _local(name: str) -> Path | None:
    if not (folder := os.environ.get("TFC_DATA")):
        return None
    if not (path := Path(folder, "fewrel", f"{name}.json").expanduser()).is_file():
        raise UserError(f"TFC_DATA is set, but {path} does not exist")
    return path


def _download(split: str) -> tuple[list[Example], dict[str, Description]]:
    from tfc_jax.data.tfds_builders import load_split  # slow to import

    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is for results.
            return load_split(split)
    except Exception as error:  # Network and checksum errors have no common base.
        raise UserError(
            f"could not download FewRel: {str(error).strip().splitlines()[0]}\n"
            f"To use a local copy, save {FEWREL_URL}/{split}.json and pid2name.json "
            "in DIR/fewrel, and set TFC_DATA=DIR."
        ) from None
