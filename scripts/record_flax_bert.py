"""Records what transformers 4's Flax models compute, for tests/test_bert.py.

    pip install "transformers==4.57.*" jax==0.6.2 flax==0.10.7    # in an environment of its own
    python scripts/record_flax_bert.py tests/reference

It writes a tiny random BERT and RoBERTa with their outputs, and MiniLM's outputs.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import transformers
from flax.traverse_util import flatten_dict
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

TINY = {
    "vocab_size": 50,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 20,
}
LENGTHS = np.array([12, 5, 9])


def record(model: object, params: dict, vocabulary: int, path: Path) -> None:
    mask = np.arange(LENGTHS.max()) < LENGTHS[:, None]
    ids = np.random.default_rng(0).integers(5, vocabulary, mask.shape)
    ids[~mask] = model.config.pad_token_id
    states = np.asarray(model(ids, mask.astype(int), params=params).last_hidden_state)
    save_file({"ids": ids[mask], "lengths": LENGTHS, "states": states[mask]}, path)


def pytorch_layout(params: dict) -> dict[str, np.ndarray]:
    return {
        ".".join([*module, "bias" if leaf == "bias" else "weight"]): np.ascontiguousarray(
            value.T if leaf == "kernel" else value
        )
        for (*module, leaf), value in flatten_dict(params).items()
    }


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for config in (
        transformers.BertConfig(**TINY),
        transformers.RobertaConfig(**TINY, layer_norm_eps=1e-5),
    ):
        model = transformers.FlaxAutoModel.from_config(config, add_pooling_layer=False)
        # Biases and norms get random values too, or mixing them up would go unseen.
        params = jax.tree.map(lambda p: p + rng.normal(0, 0.3, p.shape).astype("f4"), model.params)
        config.save_pretrained(folder / config.model_type)
        save_file(pytorch_layout(params), folder / config.model_type / "model.safetensors")
        record(model, params, config.vocab_size, folder / f"{config.model_type}.safetensors")
    minilm = snapshot_download(
        "sentence-transformers/all-MiniLM-L6-v2",
        allow_patterns=["config.json", "model.safetensors"],
    )
    model = transformers.FlaxBertModel.from_pretrained(minilm)
    record(model, model.params, model.config.vocab_size, folder / "minilm.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
