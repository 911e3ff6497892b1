"""Fetches a pretrained encoder from Hugging Face or a folder, or word vectors from a file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tfc_jax.data.word_vectors import read_word_vectors
from tfc_jax.errors import UserError
from tfc_jax.models.bert import Bert

# transformers would announce that PyTorch is missing, which is as it should be.
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")


@dataclass(frozen=True)
class Encoder:
    """Which weights to load, and the few facts about them that their shapes do not tell."""

    name: str  # on Hugging Face, or a folder
    revision: str | None  # None for a folder
    num_layers: int
    num_heads: int
    epsilon: float
    first_position: int
    max_length: int

    def load(self, **options: Any) -> Bert:
        path = _file(self.name, "model.safetensors", self.revision)
        try:
            return self.build(load_file(path), **options)
        except SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from None
        except KeyError as error:
            raise UserError(f"{path}: the weight {error} is missing") from None

    def build(self, weights: dict[str, np.ndarray], drop_top: int = 0, **options: Any) -> Bert:
        """The `options` are those of `Bert` that say how it trains and computes."""
        return Bert(
            {_plain_name(name): weight for name, weight in weights.items()},
            num_layers=self.num_layers - drop_top,
            num_heads=self.num_heads,
            epsilon=self.epsilon,
            first_position=self.first_position,
            **options,
        )


@dataclass(frozen=True)
class WordVectors:
    file: str  # Only training reads it: a saved model has the vectors.


def resolve(name: str, revision: str | None = None) -> tuple[Encoder | WordVectors, Tokenizer]:
    """Looks up an encoder, by default at its newest revision, and pins it there."""
    if Path(name).is_file():
        return WordVectors(name), read_word_vectors(Path(name))[0]
    from transformers import AutoConfig, AutoTokenizer  # slow to import

    folder = _file(name, "config.json", revision).parent
    revision = None if Path(name).is_dir() else folder.name
    try:
        encoder = describe(
            name, revision, AutoConfig.from_pretrained(folder, trust_remote_code=False)
        )
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot use the encoder {name}: {str(error).splitlines()[0]}") from None
    if len(tokenizer) == len(tokenizer.all_special_tokens):  # transformers' answer to missing files
        raise UserError(f"cannot use the encoder {name}: it has no tokenizer.json or vocabulary")
    return encoder, tokenizer.backend_tokenizer


def describe(name: str, revision: str | None, config: Any) -> Encoder:
    """Reads a transformers config, and refuses what `Bert` would compute wrongly."""
    supported: dict[str, tuple[Any, ...]] = {
        "model_type": ("bert", "roberta"),
        "hidden_act": ("gelu",),
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
    }
    for field, values in supported.items():
        if (value := getattr(config, field, values[0])) not in values:
            raise UserError(f"its {field} is {value!r}; supported: {', '.join(map(repr, values))}")
    first_position = config.pad_token_id + 1 if config.model_type == "roberta" else 0
    return Encoder(
        name,
        revision,
        config.num_hidden_layers,
        config.num_attention_heads,
        config.layer_norm_eps,
        first_position,
        config.max_position_embeddings - first_position,
    )


def _file(name: str, filename: str, revision: str | None) -> Path:
    if Path(name).is_dir():
        if not (path := Path(name, filename)).is_file():
            raise UserError(f"the encoder's folder {name} has no {filename}")
        return path
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A pinned file never changes, so a cached one needs no network.
    if revision and isinstance(
        cached := try_to_load_from_cache(name, filename, revision=revision), str
    ):
        return Path(cached)
    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except Exception as error:  # The client's errors have no common base.
        raise UserError(
            f"the encoder {name} is not a folder, and its {filename} could not be downloaded "
            f"from Hugging Face: {str(error).strip().splitlines()[0]}"
        ) from None


def _plain_name(name: str) -> str:
    """Checkpoints differ in their prefix, and old ones in their names for LayerNorm's weights."""
    name = name.removeprefix("bert.").removeprefix("roberta.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )
