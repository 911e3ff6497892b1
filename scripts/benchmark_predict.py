"""Times prediction beside the same encoder in transformers and PyTorch, in one run.

    python scripts/benchmark_predict.py [--model=small] [--memory]

docs/performance.md explains the method. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import jax
import numpy as np
from torch_predict import TorchClassifier
from transformers import BertConfig, BertModel

from tfc_jax import RelationClassifier, devices, pretrained, storage
from tfc_jax.bundle import Bundle
from tfc_jax.data.example import Example
from tfc_jax.data.pairs import find_entities, ordered_pairs
from tfc_jax.data.sources import load_descriptions, load_examples
from tfc_jax.main import command_line

TFC = [sys.executable, "-m", "tfc_jax.main", "predict"]
PEER = [sys.executable, str(Path(__file__).with_name("torch_predict.py"))]
CROWDED = (
    "Ada Osei, Jon Aas and Mira Shah left Brightwell in Accra for Norvik in Bergen, "
    "which Lena Fors of Uppsala sold to Kestrel."
)
ENTITIES = "Ada Osei,Jon Aas,Mira Shah,Brightwell,Accra,Norvik,Bergen,Lena Fors,Uppsala,Kestrel"


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.02)  # Both libraries' threads spin for a while after their work.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(title: str, ours: float, theirs: float) -> None:
    print(f"{title:<46}{ours:9.4f}{theirs:9.4f}{theirs / ours:8.2f}", flush=True)


def write(path: Path, examples: Sequence[Example]) -> Path:
    lines = (json.dumps({"text": e.tagged(), "label": e.label}) + "\n" for e in examples)
    path.write_text("".join(lines))
    return path


def run(command: Sequence[object], **environment: str) -> None:
    command, environment = list(map(str, command)), {**os.environ, **environment}
    subprocess.run(command, env=environment, check=True, capture_output=True)


def time_commands(model: str, dtype: str, examples: Path, queries: Path, repeats: int) -> None:
    cache = str(queries.with_name("compiled"))
    command = [*TFC, queries, f"--examples={examples}", f"--model={model}"]
    ours = partial(run, command, JAX_COMPILATION_CACHE_DIR=cache)
    theirs = partial(run, [*PEER, model, examples, queries, dtype], HF_HUB_OFFLINE="1")
    times = np.array([[seconds(ours), seconds(theirs)] for _ in range(1 + repeats)])
    peer = np.median(times[1:, 1])
    report("Command, 10 sentences, first ever run", times[0, 0], peer)
    report("Command, 10 sentences", np.median(times[1:, 0]), peer)


def time_calls(ours: RelationClassifier, theirs: TorchClassifier, queries: list[Example]) -> None:
    def alone(predict: Callable[[list[Example]], object]) -> float:
        for query in queries[:40]:  # Every length is met once before it is timed.
            predict([query])
        return median(seconds(partial(predict, [query])) for query in queries[:40])

    report("One sentence, warm", alone(ours.predict), alone(theirs.predict_proba))
    entities = ENTITIES.split(",")
    pairs = list(ordered_pairs(CROWDED, find_entities(CROWDED, entities)).values())
    for title, work, same_work in [
        (f"{len(queries)} sentences", partial(ours.predict, queries), queries),
        ("extract, 10 entities", partial(ours.extract, CROWDED, entities), pairs),
    ]:
        work()
        ours.predict(queries[:1])  # or the classifier would remember the last call's sentences
        report(title, seconds(work), seconds(partial(theirs.predict_proba, same_work)))


def peak_memory(small: Bundle, examples: Path, queries: Sequence[Example]) -> None:
    """With a tiny random encoder in the model's place, so that 200,000 lines take minutes."""
    folder = examples.parent
    shapes = BertConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1
    )
    BertModel(shapes).save_pretrained(folder / "encoder")
    encoder = pretrained.describe(str(folder / "encoder"), None, shapes)
    small.config.skip_top = 0
    tiny = Bundle.build(small.config, encoder, small.tokenize.tokenizer, "float32")
    tiny.fitted = {name: small.fitted[name] for name in ("temperature", "none")}
    storage.write_files(folder / "tiny", tiny.files())
    # A fresh process reports it, as a child inherits the peak of the parent that forks it.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    for count in (20_000, 200_000):
        lines = [
            replace(q := queries[n % len(queries)], text=f"{q.text} {n}") for n in range(count)
        ]
        command = [*TFC, write(folder / "many.jsonl", lines), f"--examples={examples}"]
        command += [f"--model={folder / 'tiny'}", f"--output={folder / 'many.csv'}"]
        peak = subprocess.check_output([sys.executable, "-c", measure, *command], text=True)
        print(f"Peak memory on {count:,} lines: {peak.strip()} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="small", help="base, small or a marker model's folder")
    parser.add_argument("--data", default="val_wiki", help="a split or a labelled file")
    parser.add_argument("--sentences", type=int, default=300, help="for the bulk timing")
    parser.add_argument("--repeats", type=int, default=3, help="of each command")
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead (Linux)")
    options = parser.parse_args()

    data = load_examples(options.data)
    data = [data[number] for number in np.random.default_rng(0).permutation(len(data))]
    labels = list(dict.fromkeys(example.label for example in data))[:2]
    about = load_descriptions(options.data)
    examples = [
        replace(example, label=about[label].name if label in about else label)
        for label in labels
        for example in [e for e in data if e.label == label][:5]
    ]
    queries = data[-options.sentences :]
    dtype = devices.announce("auto")
    ours = RelationClassifier.load(options.model).fit(examples)
    with tempfile.TemporaryDirectory() as folder:
        examples_file = write(Path(folder, "examples.jsonl"), examples)
        if options.memory:
            return peak_memory(ours.bundle, examples_file, queries)
        theirs = TorchClassifier(options.model, dtype)
        theirs.fit(examples)
        error = np.abs(ours.predict_proba(queries[:20]) - theirs.predict_proba(queries[:20])).max()
        print(f"jax {jax.__version__} in {dtype}; probabilities differ by at most {error:.1e}")
        if not error < (1e-3 if dtype == "float32" else 0.1):
            raise SystemExit("The two models are not the same.")
        print(f"{'Seconds':<46}{'tfc_jax':>9}{'PyTorch':>9}{'ratio':>8}")
        queries_file = write(Path(folder, "queries.jsonl"), queries[:10])
        time_commands(options.model, dtype, examples_file, queries_file, options.repeats)
        time_calls(ours, theirs, queries)


if __name__ == "__main__":
    with command_line():
        main()
