"""A model together with its tokenizer and settings: how it is built, saved and loaded."""

from dataclasses import asdict, dataclass, field
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors.numpy
from flax import nnx
from ml_collections import ConfigDict
from tokenizers import Tokenizer

from tfc_jax import storage
from tfc_jax.data.pairset import Inventory
from tfc_jax.data.tokens import EntityTokenizer
from tfc_jax.data.word_vectors import read_word_vectors
from tfc_jax.errors import UserError
from tfc_jax.models.bert import Bert
from tfc_jax.models.domains import DomainModel
from tfc_jax.models.glove import Glove, Table
from tfc_jax.models.markers import MarkerModel
from tfc_jax.models.tfc import Tfc
from tfc_jax.models.vectors import Gnn, Proto, VectorModel
from tfc_jax.pretrained import Encoder, WordVectors

Arrays = dict[str, np.ndarray]
Model = Tfc | VectorModel | MarkerModel | DomainModel

_FITTED = "fitted."
_VECTOR_MODELS = {"proto": Proto, "gnn": Gnn}


@dataclass
class Bundle:
    model: Model
    tokenize: EntityTokenizer
    encoder: Encoder | WordVectors
    config: ConfigDict  # the `model` section
    inventory: Inventory | None = None  # of a multi-domain model
    # What is fitted once the steps are over: the whitening and the calibration.
    fitted: Arrays = field(default_factory=dict)
    step: int = 0

    @classmethod
    def build(
        cls,
        config: ConfigDict,
        encoder: Encoder | WordVectors,
        tokenizer: Tokenizer,
        precision: str,
        seed: int | None = 0,
        pretrained: Arrays | None = None,
        inventory: Inventory | None = None,
    ) -> Self:
        """The encoder under a new head. `pretrained` may hold its frozen weights.

        With no `seed`, the new weights are to be replaced, so less time goes into drawing them.
        """
        rngs = None if seed is None and config.kind == "markers" else nnx.Rngs(seed or 0)
        embedder: Any = (
            _bert(config, encoder, precision, rngs, pretrained or {})
            if isinstance(encoder, Encoder)
            else _glove(config, encoder, pretrained or {})
        )
        model: Model
        if rngs is None or config.kind == "markers":
            model = MarkerModel(embedder, config.skip_top)
        elif inventory:
            model = DomainModel(embedder, inventory, pooled=config.head.pooled, rngs=rngs)
        elif config.kind == "tfc":
            dtype = "float32" if precision == "int8" else precision  # which is for the encoder
            model = Tfc(embedder, **config.head, dtype=dtype, rngs=rngs)
        else:
            model = _VECTOR_MODELS[config.kind](embedder, **config.head, rngs=rngs)
        return cls(model, EntityTokenizer(tokenizer, config.max_length), encoder, config, inventory)

    def use_context(self, context: int) -> Self:
        """Makes it read only the tokens near the entities, or with 0 all of them."""
        if isinstance(context, bool) or not isinstance(context, Integral) or context < 0:
            raise UserError(f"the context is a number of tokens, or 0 for all, not {context!r}")
        if context and self.inventory:
            raise UserError("a multi-domain model keeps the context that it was trained with")
        self.tokenize.context = context
        return self

    def origins(self) -> dict[str, Any]:
        """What it takes, besides a config, to build this model again."""
        inventory = {"inventory": self.inventory._asdict()} if self.inventory else {}
        return {"encoder": asdict(self.encoder)} | inventory

    def weights(self) -> Arrays:
        """The trained weights, as they are saved. BERT's frozen ones stay with it."""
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
        record = {"model": self.config.to_dict(), **self.origins(), "step": self.step}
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
        bundle = cls.build(
            saved.config,
            saved.encoder,
            saved.tokenizer,
            precision,
            None,
            saved.weights,
            saved.inventory,
        )
        shapes = {name: param.shape for name, param in bundle._params().items()}
        if shapes != {name: weight.shape for name, weight in saved.weights.items()}:
            raise UserError(f"{folder}: the weights in model.safetensors do not fit model.json")
        bundle.assign(saved.weights)
        bundle.fitted, bundle.step = saved.fitted, saved.step
        return bundle

    def _params(self) -> dict[str, nnx.Param]:
        params = nnx.to_flat_state(nnx.state(self.model, nnx.Any(nnx.Param, Table)))
        return {".".join(map(str, path)): param for path, param in params}


def _bert(
    config: ConfigDict, encoder: Encoder, precision: str, rngs: nnx.Rngs | None, pretrained: Arrays
) -> Bert:
    if config.max_length > encoder.max_length:
        raise UserError(
            f"model.max_length is {config.max_length}, "
            f"but {encoder.name} takes at most {encoder.max_length} tokens"
        )
    if config.frozen_layers + config.skip_top >= encoder.num_layers:
        raise UserError(
            "model.frozen_layers and model.skip_top must together be below "
            f"the encoder's {encoder.num_layers} layers"
        )
    is_given = "embeddings.word_embeddings.weight" in pretrained
    return (partial(encoder.build, pretrained) if is_given else encoder.load)(
        drop_top=0 if config.kind == "markers" else config.skip_top,
        frozen_layers=config.frozen_layers,
        lora_rank=config.lora_rank,
        dtype=precision,
        rngs=rngs,
    )


def _glove(config: ConfigDict, vectors: WordVectors, pretrained: Arrays) -> Glove:
    if not config.head.get("filters"):
        raise UserError("this model reads its markers' states, so it needs BERT, not word vectors")
    saved = pretrained.get("embedder.table")
    return Glove(read_word_vectors(Path(vectors.file))[1] if saved is None else saved)


def inventory_in(record: dict[str, Any]) -> Inventory | None:
    return Inventory(**record["inventory"]) if "inventory" in record else None


@dataclass(frozen=True)
class SavedModel:
    """The content of a model's folder, read without loading its encoder."""

    config: ConfigDict
    encoder: Encoder | WordVectors
    inventory: Inventory | None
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
                (WordVectors if "file" in record["encoder"] else Encoder)(**record["encoder"]),
                inventory_in(record),
                Tokenizer.from_file(str(folder / "tokenizer.json")),
                {n: a for n, a in arrays.items() if not n.startswith(_FITTED)},
                {n.removeprefix(_FITTED): a for n, a in arrays.items() if n.startswith(_FITTED)},
                record["step"],
            )
        except Exception as error:  # tokenizers raises nothing more specific.
            raise UserError(
                f"{folder}: the model's files are missing or damaged: {error}"
            ) from None
