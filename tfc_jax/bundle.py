"""A model together with its tokenizer and settings: how it is built, saved and loaded."""

from dataclasses import asdict, dataclass, field
from functools import partial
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
from tfc_jax.data.records import Spellings
from tfc_jax.data.relations import Description, read_descriptions
from tfc_jax.data.sources import load_descriptions, load_examples
from tfc_jax.data.tokens import EntityTokenizer
from tfc_jax.errors import UserError, at
from tfc_jax.models.markers import MarkerModel
from tfc_jax.models.tfc import Tfc
from tfc_jax.pretrained import Encoder

Arrays = dict[str, np.ndarray]

_FITTED = "fitted."


@dataclass
class Bundle:
    model: Tfc | MarkerModel
    tokenize: EntityTokenizer
    encoder: Encoder
    config: ConfigDict  # the `model` section
    # What is fitted once the steps are over: the whitening and the calibration.
    fitted: Arrays = field(default_factory=dict)
    step: int = 0

    @classmethod
    def build(
        cls,
        config: ConfigDict,
        encoder: Encoder,
        tokenizer: Tokenizer,
        precision: str,
        seed: int | None = 0,
        weights: Arrays | None = None,
    ) -> Self:
        """The pretrained encoder, or one with the given `weights`, under a new head.

        With no `seed`, its weights are to be replaced, so less time goes into drawing them.
        """
        if config.max_length > encoder.max_length:
            raise UserError(
                f"model.max_length is {config.max_length}, "
                f"but {encoder.name} takes at most {encoder.max_length} tokens"
            )
        if config.get("skip_top", 0) >= encoder.num_layers:
            raise UserError(
                f"model.skip_top must be below the encoder's {encoder.num_layers} layers"
            )
        rngs = None if seed is None and config.kind == "markers" else nnx.Rngs(seed or 0)
        make = partial(encoder.build, weights) if weights else encoder.load
        bert = make(config.lora_rank, precision, rngs)
        model = (
            Tfc(bert, **config.head, rngs=rngs)
            if rngs is not None and config.kind == "tfc"
            else MarkerModel(bert, config.skip_top)
        )
        return cls(model, EntityTokenizer(tokenizer, config.max_length), encoder, config)

    def corpus(self, source: str, descriptions: str | Path | None = None) -> Corpus:
        """Reads and tokenises a split or a file. A label with no description is its name."""
        examples = load_examples(source)
        known = load_descriptions(source) if self.config.kind == "markers" else {}
        known |= read_descriptions(Path(descriptions)) if descriptions else {}
        labels = sorted({example.label for example in examples if example.label is not None})
        spell = Spellings(labels)
        known = {spell(label): description for label, description in known.items()}
        about = {label: known.get(label) or Description.of(label) for label in labels}
        with at(source):
            return Corpus(Path(source).stem, examples, self.tokenize(examples), about)

    def weights(self) -> Arrays:
        """The trained weights, as they are saved. Frozen ones stay with the encoder."""
        return {
            name: np.asarray(param[...]).astype(self.config.saved_as)
            for name, param in self._params().items()
        }

    def assign(self, weights: Arrays) -> None:
        params = self._params()
        for name in params.keys() & weights.keys():
            params[name].set_value(jax.device_put(weights[name].astype(np.float32)))

    def files(self) -> dict[str, bytes]:
        """The content of a model's folder."""
        arrays = self.weights() | {_FITTED + name: value for name, value in self.fitted.items()}
        record = {
            "model": self.config.to_dict(),
            "encoder": asdict(self.encoder),
            "step": self.step,
        }
        return {
            "model.safetensors": safetensors.numpy.save(
                {name: np.ascontiguousarray(value) for name, value in arrays.items()}
            ),
            "tokenizer.json": self.tokenize.tokenizer.to_str().encode(),
            "model.json": storage.record_bytes(record),
        }

    @classmethod
    def load(cls, folder: Path, precision: str) -> Self:
        saved = SavedModel.read(folder)
        bundle = cls.build(saved.config, saved.encoder, saved.tokenizer, precision, seed=None)
        shapes = {name: param.shape for name, param in bundle._params().items()}
        if shapes != {name: weight.shape for name, weight in saved.weights.items()}:
            raise UserError(f"{folder}: the weights in model.safetensors do not fit model.json")
        bundle.assign(saved.weights)
        bundle.fitted, bundle.step = saved.fitted, saved.step
        return bundle

    def _params(self) -> dict[str, nnx.Param]:
        params = nnx.to_flat_state(nnx.state(self.model, nnx.Param))
        return {".".join(map(str, path)): param for path, param in params}


@dataclass(frozen=True)
class SavedModel:
    """The content of a model's folder, read without loading its encoder."""

    config: ConfigDict
    encoder: Encoder
    tokenizer: Tokenizer
    weights: Arrays
    fitted: Arrays
    step: int

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = storage.read_record(folder / "model.json")
        try:
            arrays = safetensors.numpy.load_file(folder / "model.safetensors")
            return cls(
                ConfigDict(record["model"]),
                Encoder(**record["encoder"]),
                Tokenizer.from_file(str(folder / "tokenizer.json")),
                {n: a for n, a in arrays.items() if not n.startswith(_FITTED)},
                {n.removeprefix(_FITTED): a for n, a in arrays.items() if n.startswith(_FITTED)},
                record["step"],
            )
        except Exception as error:  # tokenizers raises nothing more specific.
            raise UserError(
                f"{folder}: the model's files are missing or damaged: {error}"
            ) from None
