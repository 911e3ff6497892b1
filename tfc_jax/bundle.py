"""A model together with its tokenizer and settings: how it is built, saved and loaded."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import jax
import numpy as np
import safetensors.numpy
from flax import nnx
from ml_collections import ConfigDict
from tokenizers import Tokenizer

from tfc_jax import storage
from tfc_jax.data.corpus import Corpus
from tfc_jax.data.sources import load_examples
from tfc_jax.data.tokens import EntityTokenizer
from tfc_jax.errors import UserError
from tfc_jax.models.tfc import Tfc
from tfc_jax.pretrained import Encoder


@dataclass(frozen=True)
class Bundle:
    model: Tfc
    tokenize: EntityTokenizer
    encoder: Encoder
    config: ConfigDict  # the `model` section

    @classmethod
    def build(
        cls,
        config: ConfigDict,
        encoder: Encoder,
        tokenizer: Tokenizer,
        precision: str,
        seed: int = 0,
    ) -> Self:
        """The pretrained encoder under a new head."""
        if config.max_length > encoder.max_length:
            raise UserError(
                f"model.max_length is {config.max_length}, "
                f"but {encoder.name} takes at most {encoder.max_length} tokens"
            )
        rngs = nnx.Rngs(seed)
        model = Tfc(encoder.load(config.lora_rank, precision, rngs), **config.head, rngs=rngs)
        return cls(model, EntityTokenizer(tokenizer, config.max_length), encoder, config)

    def corpus(self, source: str) -> Corpus:
        """Reads and tokenises a split or a FewRel file."""
        examples = load_examples(source)
        try:
            sentences = self.tokenize(examples)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None
        return Corpus(Path(source).stem, sentences, [example.label for example in examples])

    def save(self, folder: Path) -> None:
        """Writes the trained weights. Frozen ones stay with the encoder, at its pinned revision."""
        folder.mkdir(parents=True, exist_ok=True)
        weights = {name: np.asarray(param[...]) for name, param in self._params().items()}
        storage.write_file(folder / "model.safetensors", safetensors.numpy.save(weights))
        storage.write_file(folder / "tokenizer.json", self.tokenize.tokenizer.to_str().encode())
        storage.write_record(
            folder / "model.json", {"model": self.config.to_dict(), "encoder": asdict(self.encoder)}
        )

    @classmethod
    def load(cls, folder: Path, precision: str) -> Self:
        record = storage.read_record(folder / "model.json")
        try:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            weights = safetensors.numpy.load_file(folder / "model.safetensors")
        except Exception as error:  # tokenizers raises nothing more specific.
            raise UserError(
                f"{folder}: the model's files are missing or damaged: {error}"
            ) from None
        bundle = cls.build(
            ConfigDict(record["model"]), Encoder(**record["encoder"]), tokenizer, precision
        )
        params = bundle._params()
        if {name: p.shape for name, p in params.items()} != {
            name: w.shape for name, w in weights.items()
        }:
            raise UserError(f"{folder}: the weights in model.safetensors do not fit model.json")
        for name, param in params.items():
            param[...] = jax.numpy.asarray(weights[name])
        return bundle

    def _params(self) -> dict[str, nnx.Param]:
        params = nnx.to_flat_state(nnx.state(self.model, nnx.Param))
        return {".".join(map(str, path)): param for path, param in params}
