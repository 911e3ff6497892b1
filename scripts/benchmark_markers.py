"""Times the marker model's training, evaluation and `tfc submit` beside PyTorch, in one run.

    python scripts/benchmark_markers.py [--model=small] [--episodes=10000]

docs/performance.md explains the method. Run it on an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from benchmark import TOOLKIT_LENGTH, autocast, build
from timing import CONTEXT, DEVICE, in_turns, report, seconds, start_as_tfc_does
from torch.nn.functional import cross_entropy, normalize
from torch_tfc import add_lora, in_bfloat16
from transformers import BertModel

from tfc_jax import RelationClassifier, devices
from tfc_jax.bundle import Bundle
from tfc_jax.config import load_config
from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Setting
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.trials import draw_trials
from tfc_jax.experiments.fewshot import load_corpus, make_task
from tfc_jax.experiments.setup import make_trainer
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import command_line

SETTING = Setting(5, 1, 1)
WHOLE = 10_000  # episodes, for all of val_wiki. Fewer get a share of it in proportion.
STEPS = 15
BATCH = 8


def first_states(bert: BertModel, sentences: Sequence[np.ndarray], pad_to: int = 0) -> torch.Tensor:
    """Only the first token is read, so the peer does a little less than we do."""
    width = max(pad_to, *map(len, sentences))
    padded = [np.pad(ids, (0, width - len(ids)), constant_values=-1) for ids in sentences]
    ids = torch.tensor(np.stack(padded), device=DEVICE)
    return bert(ids.clamp(0), attention_mask=ids >= 0)[0][:, 0]


@torch.inference_mode()
def toolkit_seconds(bert: BertModel, corpus: Corpus, queries: int) -> float:
    """Padded to a fixed length and encoded afresh, every episode is the same work."""

    def episode() -> torch.Tensor:
        sentences = [sentence[:, 0] for sentence in corpus.sentences[: SETTING.ways + queries]]
        vectors = first_states(bert, sentences, TOOLKIT_LENGTH)
        return torch.cdist(vectors[:queries], vectors[queries:]).argmin(1)

    return in_turns({"toolkit": lambda _: episode()}, STEPS)["toolkit"]


def part_for(episodes: int, corpus: Corpus) -> Corpus:
    per_relation = len(corpus.labels) / len(set(corpus.labels))
    return corpus.subset(max(2, round(per_relation * episodes / WHOLE)))


def time_evaluation(
    bundle: Bundle, bert: BertModel, corpus: Corpus, episodes: int
) -> dict[str, float]:
    corpus = part_for(episodes, corpus)

    def ours() -> None:
        trials = draw_trials(corpus, corpus.sampler(SETTING), episodes * SETTING.ways)
        EncodedCorpus(corpus, make_matcher(bundle), bundle.tokenize).score(trials, "")

    toolkit = episodes * toolkit_seconds(bert, corpus, SETTING.ways)
    return {"tfc_jax": seconds(ours), "PyTorch, toolkit": toolkit}


def time_submit(model: str, bert: BertModel, corpus: Corpus, episodes: int) -> dict[str, float]:
    corpus = part_for(episodes, corpus)
    instances = [{"text": example.tagged()} for example in corpus.examples]
    sampler, rng = corpus.sampler(SETTING), np.random.default_rng(0)
    sheet = [
        {
            "meta_train": [[instances[n] for n in members] for members in draw.support],
            "meta_test": instances[rng.choice(draw.query)],
        }
        for draw in (sampler(rng) for _ in range(episodes))
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input.json").write_text(json.dumps(sheet))
        command = [sys.executable, "-m", "tfc_jax.main", "submit", f"--model={model}"]
        command += [f"--output={folder}/answers.zip", f"{folder}/input.json"]
        ours = seconds(lambda: subprocess.run(command, check=True, capture_output=True).stdout)
    return {"tfc_jax": ours, "PyTorch, toolkit": episodes * toolkit_seconds(bert, corpus, 1)}


def time_training(model: str, precision: str) -> dict[str, float]:
    """The median seconds per step. Both sides get the same sentences."""
    config = load_config(f"fewrel_plus:{model}", {})
    bundle, bert = build(config, precision, random_weights=False)
    task = make_task(bundle, load_corpus(bundle, config.data.train), config)
    trainer = make_trainer(bundle, task, config)
    bert.requires_grad_(False)
    if precision == "bfloat16":
        in_bfloat16(bert)
    add_lora(bert.encoder.layer, config.model.lora_rank)
    weights = [weight for weight in bert.to(DEVICE).parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 2e-5, fused=True)
    batches = [trainer.batch(step) for step in range(STEPS + 1)]

    def theirs(step: int) -> None:
        rows = batches[step].items.rows
        sentences = [rows.ids[rows.sentence == n] for n in range(rows.sentence.max() + 1)]
        sentences.sort(key=len)
        with autocast(precision == "bfloat16"):
            starts = range(0, len(sentences), BATCH)
            states = torch.cat([first_states(bert, sentences[n : n + BATCH]) for n in starts])
        vectors = normalize(states.float())
        cross_entropy(vectors @ vectors.T, torch.arange(len(vectors), device=DEVICE)).backward()
        torch.nn.utils.clip_grad_norm_(weights, config.train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    works = {"tfc_jax": lambda step: trainer.step(batches[step]), "PyTorch, tuned": theirs}
    return in_turns(works, STEPS)


def main() -> None:
    start_as_tfc_does()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="base", choices=("base", "small"))
    parser.add_argument("--episodes", type=int, default=WHOLE, help="`submit` gets a tenth")
    options = parser.parse_args()
    model, episodes, precision = options.model, options.episodes, devices.announce("auto")
    report("Training step", time_training(model, precision))
    bundle = RelationClassifier.load(model).bundle
    bert = BertModel.from_pretrained(bundle.config.encoder, add_pooling_layer=False).to(DEVICE)
    del bert.encoder.layer[len(bert.encoder.layer) - bundle.config.skip_top :]
    for context in (0, CONTEXT):
        corpus = load_corpus(bundle.use_context(context), "val_wiki")
        times = time_evaluation(bundle, bert, corpus, episodes)
        report(f"{episodes:,} episodes, context={context}", times)
    report(f"submit, {episodes // 10:,} episodes", time_submit(model, bert, corpus, episodes // 10))


if __name__ == "__main__":
    with command_line():
        main()
