"""`tfc predict` with the encoder in transformers and PyTorch, as the benchmark's peer.

    python scripts/torch_predict.py MODEL EXAMPLES INPUT [bfloat16]

It shares the readers, the tokenizer and the NumPy head, gives the same answers, and imports no JAX.
"""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers import AutoModel

from tfc_jax.data import tokens
from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples, read_records
from tfc_jax.data.records import to_example
from tfc_jax.data.relations import Description
from tfc_jax.inference.calibration import IN_CHOSEN_PAIRS, probabilities
from tfc_jax.inference.discriminant import Discriminant
from tfc_jax.inference.whitening import whiten
from tfc_jax.storage import model_folder

LINEARS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "expand": "intermediate.dense",
    "contract": "output.dense",
}
ENTITIES = torch.tensor(
    [
        [tokens.HEAD, tokens.BOTH, tokens.OPEN_HEAD, tokens.CLOSE_HEAD],
        [tokens.TAIL, tokens.BOTH, tokens.OPEN_TAIL, tokens.CLOSE_TAIL],
    ]
)
BATCH = 16


class TorchClassifier:
    """Merged adapters, fused attention, and batches of similar length."""

    def __init__(self, model: str, dtype: str = "float32", context: int = 0) -> None:
        folder = model_folder(model)
        self.record = json.loads((folder / "model.json").read_bytes())
        saved = load_file(folder / "model.safetensors")
        self.fitted = {name.removeprefix("fitted."): value for name, value in saved.items()}
        self.tokenize = tokens.EntityTokenizer(
            Tokenizer.from_file(str(folder / "tokenizer.json")), self.record["model"]["max_length"]
        )
        self.tokenize.context = context
        encoder = self.record["encoder"]
        bert = AutoModel.from_pretrained(
            encoder["name"], revision=encoder["revision"], add_pooling_layer=False
        ).requires_grad_(False)
        del bert.encoder.layer[encoder["num_layers"] - self.record["model"]["skip_top"] :]
        for number, layer in enumerate(bert.encoder.layer):
            for ours, theirs in LINEARS.items():
                down, up = (
                    torch.tensor(saved[f"embedder.layers.{number}.{ours}.{part}"]).float()
                    for part in ("down", "up")
                )
                layer.get_submodule(theirs).weight.addmm_(up.T, down.T)
        self.bert = bert.to(getattr(torch, dtype))
        self.roles = torch.tensor(saved["embedder.roles"]).to(self.bert.dtype)

    def fit(self, examples: Sequence[Example]) -> None:
        examples = sorted(examples, key=lambda example: example.label)
        counts = Counter(example.label for example in examples)
        self.classes = list(counts)
        names = [self.tokenize.describe(Description.of(label).name) for label in self.classes]
        vectors = whiten(self.vectors(self.tokenize(examples) + names), self.fitted)
        self.discriminant = Discriminant(
            vectors[: len(examples)],
            list(counts.values()),
            vectors[len(examples) :],
            **self.record["model"]["head"],
        )

    def predict_proba(self, examples: Sequence[Example]) -> np.ndarray:
        vectors = self.vectors(self.tokenize(examples))
        head, tail, first = np.split(vectors, 3, axis=1)
        both = (whiten(x, self.fitted) for x in (vectors, np.hstack([tail, head, first])))
        return probabilities(self.discriminant(*both), self.fitted, IN_CHOSEN_PAIRS)

    def encode(self, inputs: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        return self.bert(inputs_embeds=inputs, attention_mask=real)[0].float()

    @torch.inference_mode()
    def vectors(self, sentences: Sequence[tokens.Sentence]) -> np.ndarray:
        order = np.argsort([len(sentence) for sentence in sentences])
        vectors = []
        for start in range(0, len(order), BATCH):
            batch = [torch.tensor(sentences[n]).long() for n in order[start : start + BATCH]]
            padded = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-1)
            ids, roles = padded[..., 0], padded[..., 1]
            inputs = self.bert.embeddings.word_embeddings(ids.clamp(0)) + self.roles[roles]
            words = self.encode(inputs, ids >= 0)
            members = torch.stack([torch.isin(roles, entity) for entity in ENTITIES], 1).float()
            opening = torch.stack([roles == entity[2] for entity in ENTITIES], 1)
            entities = (members / members.sum(-1, keepdim=True) + opening) @ words
            parts = torch.cat([entities, words[:, :1]], 1)
            vectors.append(torch.nn.functional.normalize(parts, dim=2).flatten(1))
        return torch.nn.functional.normalize(torch.cat(vectors)).numpy()[np.argsort(order)]


if __name__ == "__main__":
    model, examples, path, *dtype = sys.argv[1:]
    classifier = TorchClassifier(model, *dtype)
    classifier.fit(read_examples(Path(examples)))
    records = [record for _, record in read_records(Path(path))]
    rows = classifier.predict_proba(list(map(to_example, records)))
    for record, row in zip(records, rows, strict=True):
        label = classifier.classes[row.argmax()] if row.max() >= 1 - row.sum() else None
        print(json.dumps({**record, "predicted": label, "score": max(row.max(), 1 - row.sum())}))
