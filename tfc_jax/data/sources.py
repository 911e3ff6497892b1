"""Finds the examples that a config or a command names: a known split, or a file."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples
from tfc_jax.data.relations import Description, read_descriptions
from tfc_jax.data.releases import CROSSRE_SPLITS, CROSSRE_URL, FEWREL_FILES, FEWREL_URL
from tfc_jax.errors import UserError

FEWREL_SYMMETRIC = ("P26", "P460", "P3373")  # spouse, said to be the same as, sibling
DEMO_SPLITS = ("demo_train", "demo_val")
SPLITS = (*FEWREL_FILES, *CROSSRE_SPLITS, *DEMO_SPLITS)


def locate(source: str) -> str:
    """A split's name as it is, or a file's absolute path, so that it holds in any folder."""
    if source in SPLITS:
        return source
    if not (path := Path(source).expanduser()).is_file():
        raise UserError(f"{source} is neither a file nor one of the splits {', '.join(SPLITS)}")
    return str(path.resolve())


def locate_encoder(name: str) -> str:
    """A name on Hugging Face as it is, or an absolute path. `glove` is the file in TFC_DATA."""
    path = Path(name).expanduser()
    if name == "glove" and not path.is_file():
        folder = Path(os.environ.get("TFC_DATA", ""), "glove").expanduser()
        if not (found := sorted(folder.glob("glove.6B.50d*.txt*"))):
            raise UserError(
                "this config needs word vectors: get glove.6B.50d.txt from "
                "https://nlp.stanford.edu/projects/glove/ and give --config.model.encoder=FILE"
            )
        path = found[0]
    if not path.exists() and path.suffix.lower() in (".txt", ".gz"):
        raise UserError(f"the word vectors {name} do not exist")
    return str(path.resolve()) if path.exists() else name


def load_examples(source: str, all_pairs: bool = False) -> list[Example]:
    """With `all_pairs`, CrossRE's format also gives its unlabelled pairs, as no relation."""
    if source in DEMO_SPLITS:
        return read_examples(Path(__file__).with_name(f"{source}.tsv"))
    if source not in SPLITS:
        return read_examples(Path(locate(source)), all_pairs)
    if source in FEWREL_FILES:
        return read_examples(_local("fewrel", source)) if _is_local() else _fewrel(source)[0]
    if _is_local():
        paths = [_local("crossre", name) for name in CROSSRE_SPLITS[source]]
        return [example for path in paths for example in read_examples(path, all_pairs)]
    with _downloading("CrossRE", f"crossre_data and crossre_extension from {CROSSRE_URL}"):
        from tfc_jax.data.tfds_builders import load_crossre  # slow to import

        return load_crossre(source, all_pairs)


def load_descriptions(source: str) -> dict[str, Description]:
    """The descriptions that come with a split: Wikidata's, for FewRel 1.0."""
    if source not in ("train_wiki", "val_wiki"):
        return {}
    found = read_descriptions(_local("fewrel", "pid2name")) if _is_local() else _fewrel(source)[1]
    return {label: replace(d, symmetric=label in FEWREL_SYMMETRIC) for label, d in found.items()}


def _is_local() -> bool:
    return bool(os.environ.get("TFC_DATA"))


def _local(benchmark: str, name: str) -> Path:
    if not (path := Path(os.environ["TFC_DATA"], benchmark, f"{name}.json").expanduser()).is_file():
        raise UserError(f"TFC_DATA is set, but {path} does not exist")
    return path


def _fewrel(split: str) -> tuple[list[Example], dict[str, Description]]:
    with _downloading("FewRel", f"{FEWREL_URL}/{split}.json and pid2name.json"):
        from tfc_jax.data.tfds_builders import load_fewrel  # slow to import

        return load_fewrel(split)


@contextlib.contextmanager
def _downloading(benchmark: str, files: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is for results.
            yield
    except Exception as error:  # Network and checksum errors have no common base.
        raise UserError(
            f"could not download {benchmark}: {str(error).strip().splitlines()[0]}\n"
            f"To use a local copy, save {files} in DIR/{benchmark.lower()}, and set TFC_DATA=DIR."
        ) from None
