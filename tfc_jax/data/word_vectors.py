"""Reads word vectors in GloVe's text format, and makes a tokenizer for their words."""

import gzip
import re
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from tfc_jax.errors import UserError, at

_SPECIAL = ("[UNK]", "[CLS]", "[SEP]")  # Their vectors are 0.
_WORD = r"'s\b|\w+(?:[-.,]\w+)*|\S"


@lru_cache(1)
def read_word_vectors(path: Path) -> tuple[Tokenizer, Float[np.ndarray, "words features"]]:
    """A line is a word and its numbers. The file is gzipped if its name ends in .gz."""
    vectors: dict[str, np.ndarray] = {}
    size = 0
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with at(path), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(file, 1):
                cells = line.rstrip().replace("\t", " ").split(" ")
                if line.isspace() or (not vectors and _is_header(cells)):
                    continue
                size = size or len(cells) - 1
                with at(f"line {number}"):
                    vectors.setdefault(" ".join(cells[:-size]), _vector(cells, size))
        except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"not a whole text file of word vectors: {error}") from None
        if not vectors:
            raise UserError("the file has no word vectors")
    vectors = dict.fromkeys(_SPECIAL, np.zeros(size, np.float32)) | vectors
    return _tokenizer(list(vectors)), np.stack(list(vectors.values()))


def _is_header(cells: list[str]) -> bool:
    """word2vec's format starts with the number of words and their size."""
    return len(cells) == 2 and all(map(str.isdigit, cells))


def _vector(cells: list[str], size: int) -> Float[np.ndarray, " features"]:
    try:
        vector = np.array(cells[-size:], np.float32)
    except ValueError:
        vector = np.full(1, np.nan, np.float32)
    # A word may have spaces in it, but a number at its end is one number too many.
    is_long = len(cells) > size + 1 and re.fullmatch(r"-?\d+(\.\d+)?", cells[-size - 1])
    if is_long or not (0 < size < len(cells) and np.isfinite(vector).all()):
        raise UserError(f"expected a word and then {size or 'its'} numbers, with spaces between")
    return vector


def _tokenizer(words: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(words)}, _SPECIAL[0]))
    if not any(word.istitle() for word in words[: len(_SPECIAL) + 10_000]):
        tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    tokenizer.post_processor = processors.BertProcessing((_SPECIAL[2], 2), (_SPECIAL[1], 1))
    return tokenizer
