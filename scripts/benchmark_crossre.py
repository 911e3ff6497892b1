"""Times the multi-domain recipe beside the procedure of CrossRE's authors, in one run.

    python scripts/benchmark_crossre.py

Theirs is PyTorch in float32, with every weight trained, one pass for each pair, and batches of 32
padded to their longest. docs/performance.md explains the method. Run it on an idle machine.
"""

import argparse
import random
from collections.abc import Sequence
from functools import partial

import torch
from timing import DEVICE, report, seconds, start_as_tfc_does, warm_seconds
from transformers import AutoTokenizer, BertModel

from tfc_jax import RelationClassifier
from tfc_jax.config import load_config
from tfc_jax.data.example import Example
from tfc_jax.data.pairset import PairSet
from tfc_jax.experiments.domains import DomainExperiment
from tfc_jax.experiments.setup import build, make_trainer
from tfc_jax.main import command_line

BATCH = 32


class Authors(torch.nn.Module):
    def __init__(self, encoder: str, labels: Sequence[str | None]) -> None:
        super().__init__()
        self.labels = labels
        self.tokenizer = AutoTokenizer.from_pretrained(encoder)
        self.tokenizer.add_tokens(["<e1>", "<e2>", "</e1>", "</e2>"], special_tokens=True)
        self.bert = BertModel.from_pretrained(encoder, add_pooling_layer=False)
        self.bert.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        self.output = torch.nn.Linear(2 * self.bert.config.hidden_size, len(labels))
        self.to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.parameters(), 2e-5)

    def forward(self, pairs: Sequence[Example]) -> torch.Tensor:
        tagged = [pair.tagged() for pair in pairs]
        inputs = self.tokenizer(tagged, padding=True, return_tensors="pt").to(DEVICE)
        states = self.bert(**inputs).last_hidden_state
        markers = self.tokenizer.convert_tokens_to_ids(["<e1>", "<e2>"])
        return self.output(torch.cat([states[inputs.input_ids == m] for m in markers], -1))

    def step(self, pairs: Sequence[Example]) -> None:
        labels = torch.tensor([self.labels.index(pair.label) for pair in pairs], device=DEVICE)
        torch.nn.functional.cross_entropy(self.train()(pairs), labels).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.inference_mode()
    def predict(self, pairs: Sequence[Example]) -> list[int]:
        batches = (pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH))
        return [n for batch in batches for n in self.eval()(batch).argmax(-1).tolist()]


def main() -> None:
    start_as_tfc_does()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", default="crossre")
    parser.add_argument(
        "--steps", type=int, default=2, help="of theirs; ours takes five times more"
    )
    parser.add_argument("--pairs", type=int, default=256, help="to predict")
    options = parser.parse_args()
    config = load_config(options.config, {"data.test": "None"})
    bundle = build(config)
    authors = Authors(config.model.encoder, bundle.inventory.labels)
    train = PairSet.load(config.data.train, all_pairs=False).examples
    queries = PairSet.load(config.data.validation, all_pairs=False).subset(options.pairs).examples

    ours = warm_seconds(partial(RelationClassifier(bundle).predict, queries))
    authors.predict(queries[:4])
    theirs = seconds(lambda: authors.predict(queries))
    report(f"Predicting {len(queries)} pairs", {"tfc_jax": ours, "CrossRE's procedure": theirs})

    task = DomainExperiment(bundle, config).task
    trainer, steps = make_trainer(bundle, task, config), range(1, 5 * options.steps + 2)
    _, *ours = [seconds(lambda n=n: trainer.step(trainer.batch(n))) for n in steps]
    authors.step(train[:2])
    batches = [random.Random(n).sample(train, BATCH) for n in range(options.steps)]
    theirs = sum(seconds(partial(authors.step, batch)) for batch in batches)
    pairs = len(ours) * len(train) / task.items_per_pass * config.train.batch_size
    each = {"tfc_jax": sum(ours) / pairs, "CrossRE's procedure": theirs / (BATCH * len(batches))}
    report("Training, per pair", each)


if __name__ == "__main__":
    with command_line():
        main()
