"""Times TFC beside the same model in PyTorch, in one run, on FewRel's sentences.

    python scripts/benchmark.py [--encoder=NAME | --random-weights]

docs/performance.md explains the method. Run it on an idle machine.
"""

import argparse
import contextlib
import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import jax
import numpy as np
import optax
import torch
from flax import nnx
from ml_collections import ConfigDict
from timing import DEVICE, in_turns, report, seconds, start_as_tfc_does, warm_seconds
from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer
from tokenizers.processors import BertProcessing
from torch.nn.functional import cross_entropy
from torch_tfc import States, TorchTfc, in_bfloat16
from transformers import BertConfig, BertModel

from tfc_jax import devices, pretrained
from tfc_jax.bundle import Bundle
from tfc_jax.compilation import float32_options
from tfc_jax.configs import fewrel
from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Draw, Episode
from tfc_jax.data.sources import load_examples
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.experiments.fewshot import load_corpus, make_task
from tfc_jax.experiments.setup import make_trainer
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import command_line
from tfc_jax.models.tfc import Tfc
from tfc_jax.tasks.episodes import TfcTask

TOOLKIT_LENGTH = 128
HEAD_STEPS = 20


def build(config: ConfigDict, precision: str, random_weights: bool) -> tuple[Bundle, BertModel]:
    """Our model, and transformers' encoder with the same weights."""
    # Our encoder has no dropout, so PyTorch's does not pay for any.
    options = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    if random_weights:
        bert = BertModel(BertConfig(**options), add_pooling_layer=False)
        encoder = pretrained.describe("random BERT-base", None, bert.config)
        tokenizer = wordpiece([example.text for example in load_examples(config.data.train)])
    else:
        bert = BertModel.from_pretrained(config.model.encoder, add_pooling_layer=False, **options)
        encoder, tokenizer = pretrained.resolve(config.model.encoder)
    weights = {name: weight.numpy() for name, weight in bert.state_dict().items()}
    return Bundle.build(config.model, encoder, tokenizer, precision, config.seed, weights), bert


def disturb(model: Tfc) -> None:
    """Matching starts with weights of zero, which would hide a difference from the peer's."""
    kernel = model.matching.matched.kernel
    kernel[...] = 0.01 * jax.random.normal(jax.random.key(0), kernel.shape)


def wordpiece(texts: Sequence[str]) -> Tokenizer:
    """A vocabulary of BERT's size, learned on the spot so that nothing is downloaded."""
    learner = BertWordPieceTokenizer()
    learner.train_from_iterator(texts, initial_alphabet=["@", "#"], show_progress=False)
    tokenizer = Tokenizer.from_str(learner.to_str())
    tokenizer.post_processor = BertProcessing(
        *((t, tokenizer.token_to_id(t)) for t in ("[SEP]", "[CLS]"))
    )
    return tokenizer


def autocast(bfloat16: bool) -> contextlib.AbstractContextManager:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16)


def tune(peer: TorchTfc, corpus: Corpus) -> tuple[TorchTfc, bool]:
    """The peer in whichever precision is faster here, and whether that is bfloat16."""
    peers = {False: peer, True: in_bfloat16(copy.deepcopy(peer))}
    times = {}
    for bfloat16, candidate in peers.items():
        with torch.inference_mode(), autocast(bfloat16):
            times[bfloat16] = warm_seconds(partial(candidate.encode, corpus.sentences[:4]))
    print(f"PyTorch on four sentences: float32 {times[False]:.3f} s, bfloat16 {times[True]:.3f} s")
    bfloat16 = DEVICE == "cuda" or times[True] < times[False]
    return peers[bfloat16], bfloat16


def time_training(
    bundle: Bundle, bert: BertModel, config: ConfigDict, bfloat16: bool, steps: int
) -> dict[str, float]:
    """The median seconds per optimiser step, after a step to warm up."""
    corpus = load_corpus(bundle, config.data.train)
    trainer = make_trainer(bundle, make_task(bundle, corpus, config), config)
    # Drawing packs our rows too, which is no work of the peer's.
    draws = [trainer.task.draw(np.random.default_rng([config.seed, n])) for n in range(steps + 1)]

    def peer_step(lora_rank: int, tuned: bool, compiled: bool = False) -> Callable[[int], None]:
        peer = TorchTfc(bert, bundle.model, lora_rank).to(DEVICE).train()
        if tuned and bfloat16:
            in_bfloat16(peer)
        if compiled:  # as CUDA graphs, which need one shape. The packed LSTM cannot be compiled.
            peer.contextualise = torch.compile(peer.contextualise, mode="reduce-overhead")
        weights = [weight for weight in peer.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, 2e-5, fused=True)

        def step(number: int) -> None:
            members, draw, *_ = draws[number]
            sentences = [corpus.sentences[member] for member in members]
            with autocast(tuned and bfloat16):
                if tuned and DEVICE == "cpu":
                    states = peer.encode_sorted(sentences, 8)
                else:  # On a GPU, a new shape costs more than padding does.
                    states = peer.encode(sentences, TOOLKIT_LENGTH)
                logits = peer.score(states, draw.support[None], draw.query[None])[0]
            cross_entropy(logits, torch.tensor(draw.labels, device=DEVICE)).backward()
            torch.nn.utils.clip_grad_norm_(weights, config.train.clip_norm)
            optimizer.step()
            optimizer.zero_grad()

        return step

    rank = config.model.lora_rank
    works = {
        "tfc_jax": lambda n: trainer.step(trainer.batch(n)),
        "PyTorch, tuned": peer_step(rank, True),
    }
    if DEVICE == "cuda":
        works["PyTorch, compiled"] = peer_step(rank, True, compiled=True)
    times = in_turns(works, steps)
    rounds = 1 if DEVICE == "cpu" else steps  # Padded to 128, every step is the same work.
    for name, lora_rank in (("LoRA", rank), ("all weights", 0)):
        times |= in_turns({f"PyTorch, toolkit, {name}": peer_step(lora_rank, False)}, rounds)
    return times


def time_head_training(
    bundle: Bundle, bert: BertModel, corpus: Corpus, config: ConfigDict
) -> dict[str, float]:
    """The median seconds for an episode's gradients, from random states of the CNN on."""
    task, peer = TfcTask(corpus, config), TorchTfc(bert, bundle.model, 0).to(DEVICE)
    filters = config.model.head.filters

    @partial(jax.grad, argnums=(0, 1))
    def gradients(head: Tfc, states: jax.Array, episode: Episode) -> jax.Array:
        logits = head.score(states, episode, jax.random.key(0))
        return optax.softmax_cross_entropy_with_integer_labels(logits, episode.labels).mean()

    def inputs(seed: int) -> tuple[tuple[jax.Array, Episode], tuple[States, Draw]]:
        item = task.sample(np.random.default_rng(seed), 0)
        members, draw, *_ = task.draw(np.random.default_rng(seed))
        joined = jax.random.uniform(jax.random.key(seed), (item.rows.ids.size, filters))
        lengths = corpus.lengths[members]
        padded = torch.rand(len(lengths), max(lengths), filters, device=DEVICE, requires_grad=True)
        return (joined, item.episode), (States(padded, lengths), draw)

    def backward(bfloat16: bool, number: int) -> None:
        states, draw = for_peer[number]
        with autocast(bfloat16):
            logits = peer.score(states, draw.support[None], draw.query[None])[0]
        cross_entropy(logits, torch.tensor(draw.labels, device=DEVICE)).backward()

    head, ours = nnx.clone(bundle.model), jax.jit(gradients, compiler_options=float32_options())
    del head.embedder, head.cnn
    for_us, for_peer = zip(*map(inputs, range(HEAD_STEPS + 1)), strict=True)
    works = {"tfc_jax": lambda number: ours(head, *for_us[number])}
    works |= {f"bfloat16: {b}": partial(backward, b) for b in {False, devices.has_bfloat16()}}
    own, *others = in_turns(works, HEAD_STEPS).values()
    return {"tfc_jax": own, "PyTorch, tuned": min(others)}


def time_evaluation(
    bundle: Bundle,
    plain: TorchTfc,
    tuned: TorchTfc,
    bfloat16: bool,
    corpus: Corpus,
    config: ConfigDict,
) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds for all the settings after a warm-up: from tokens to logits, and in the head."""
    settings = Evaluation(corpus, config).trials.values()
    episodes = [[trial.draw for trial in trials] for trials in settings]
    scale = 1 if DEVICE == "cpu" else 32
    heads = {}

    def ours() -> list:
        matcher, scores = make_matcher(bundle), []
        encoded = matcher.encode(corpus.sentences)
        heads["tfc_jax"] = seconds(
            lambda: scores.extend(matcher.episodes(encoded, draws) for draws in episodes)
        )
        return scores

    def score(states: States, way: tuple[bool, int], count: int | None) -> None:
        is_narrow, pairs = way
        for draws in episodes:
            support, query, _ = map(np.stack, zip(*draws[:count], strict=True))
            size = max(1, pairs * scale // draws[0].pairs)
            for batch in (slice(i, i + size) for i in range(0, len(query), size)):
                with autocast(is_narrow):
                    (tuned if is_narrow else plain).score(
                        states, support[batch], query[batch]
                    ).cpu()

    def encode() -> States:
        with autocast(bfloat16):
            return tuned.encode_sorted(corpus.sentences, 16 * scale)

    def cached() -> float:
        """The head gets the precision and the batch size that are fastest on some episodes."""
        states, ways = encode(), product({False, bfloat16}, (32, 128, 512))
        way = min(ways, key=lambda way: warm_seconds(partial(score, states, way, 4 * scale)))
        heads["PyTorch, tuned"] = warm_seconds(partial(score, states, way, None))
        return seconds(encode) + heads["PyTorch, tuned"]

    def afresh(draw: Draw) -> np.ndarray:
        members, draw = draw.renumbered()
        states = plain.encode([corpus.sentences[member] for member in members], TOOLKIT_LENGTH)
        return plain.score(states, draw.support[None], draw.query[None])[0].cpu().numpy()

    with torch.inference_mode():
        logits, expected = ours()[0].logits[0], afresh(episodes[0][0])
        error = np.abs(logits - expected).max() / np.abs(expected).max()
        print(f"Our logits differ from PyTorch's in float32 by at most {error:.1e} of their size")
        if not error < (0.05 if devices.has_bfloat16() else 1e-3):
            raise SystemExit("The two models are not the same.")
        whole = {
            "tfc_jax": seconds(ours),
            "PyTorch, tuned": cached(),
            # Every episode of a setting is the same work, so one stands for all.
            "PyTorch, toolkit": sum(len(d) * warm_seconds(partial(afresh, d[0])) for d in episodes),
        }
    return whole, heads


def main() -> None:
    start_as_tfc_does()
    config = fewrel.get_config()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--encoder", default=config.model.encoder, help="a BERT on Hugging Face, or a folder"
    )
    parser.add_argument(
        "--random-weights", action="store_true", help="BERT-base's shapes, with no download"
    )
    parser.add_argument("--steps", type=int, default=30, help="training steps to time")
    parser.add_argument(
        "--share", type=float, default=0.02, help="of the evaluation's sentences and queries"
    )
    options = parser.parse_args()
    if jax.device_count() > 1:
        parser.error("PyTorch runs on one device here: choose it with CUDA_VISIBLE_DEVICES")

    if options.encoder != config.model.encoder:
        config.model.update(encoder=options.encoder, frozen_layers=0, skip_top=0)
    if options.random_weights and "TFC_DATA" not in os.environ:
        config.data.update(train="demo_train", validation="demo_val")
    config.train.update(marker_weight=0.0, head_delay=0.0)  # Both minimise the paper's loss.
    precision = devices.announce(config.precision)
    print(
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores; "
        f"jax {jax.__version__} in {precision}; torch {torch.__version__}"
    )
    bundle, bert = build(config, precision, options.random_weights)
    disturb(bundle.model)
    corpus = load_corpus(bundle, config.data.validation)
    per_relation = round(options.share * len(corpus.labels) / len(set(corpus.labels)))
    corpus = corpus.subset(max(per_relation, 6))  # Five shots and a query need six.
    config.evaluation.queries = round(options.share * config.evaluation.queries)
    plain = TorchTfc(bert, bundle.model, lora_rank=0).to(DEVICE).eval().requires_grad_(False)
    tuned, bfloat16 = tune(plain, corpus)
    print(
        f"{config.evaluation.queries} queries per setting, on {len(corpus.labels)} of {corpus.name}"
    )
    whole, head = time_evaluation(bundle, plain, tuned, bfloat16, corpus, config.evaluation)
    report("Evaluation", whole)
    report("The head, in evaluation", head)
    report("The head, in training", time_head_training(bundle, bert, corpus, config))
    report("Training step", time_training(bundle, bert, config, bfloat16, options.steps))


if __name__ == "__main__":
    with command_line():
        main()
