"""Times prediction beside the same encoder in PyTorch and in ONNX Runtime, in one run.

    python scripts/benchmark_predict.py [--model=small] [--memory]

docs/performance.md explains the method. Run it on an idle machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
from onnx_predict import OnnxClassifier
from timing import CONTEXT, in_turns, report, seconds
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
    "[Ada Osei], [Jon Aas] and [Mira Shah] left [Brightwell] in [Accra] for [Norvik] in [Bergen], "
    "which [Lena Fors] of [Uppsala] sold to [Kestrel].",
    "[Kestrel] sent [Ada], [Jon], [Mira], [Lena], [Omar], [Ines], [Paul], [Ruth], [Ken] and [Eva] "
    "from [Accra], [Bergen], [Lyon], [Porto], [Delhi], [Lima], [Perth], [Cork] and [Kyoto] to "
    "[Norvik]'s mills in [Ghana], [Norway], [France], [Spain], [India], [Peru], [Chile], [Japan] "
    "and [Wales].",
)
ROUNDS = 3
# A classifier remembers the sentences of its last call, so this one is put between two timings.
OTHER = [Example("Ada left Accra.", (0, 3), (9, 14), "left")]

Classifiers = dict[str, Any]  # ours and the peers, by name


def write(path: Path, examples: Sequence[Example]) -> Path:
    lines = (json.dumps({"text": e.tagged(), "label": e.label}) + "\n" for e in examples)
    path.write_text("".join(lines))
    return path


def run(command: Sequence[object], **environment: str) -> None:
    command, environment = list(map(str, command)), {**os.environ, **environment}
    subprocess.run(command, env=environment, check=True, capture_output=True)


def time_commands(model: str, dtype: str, examples: Path, queries: Path) -> None:
    cache = str(queries.with_name("compiled"))
    command = [*TFC, queries, f"--examples={examples}", f"--model={model}"]
    ours = partial(run, command, JAX_COMPILATION_CACHE_DIR=cache)
    theirs = partial(run, [*PEER, model, examples, queries, dtype], HF_HUB_OFFLINE="1")
    first = seconds(ours)
    theirs()
    times = in_turns({"tfc_jax": lambda _: ours(), "PyTorch": lambda _: theirs()}, ROUNDS, 0)
    report("Command, 10 sentences, first ever run", times | {"tfc_jax": first})
    report("Command, 10 sentences", times)


def race(
    title: str,
    classifiers: Classifiers,
    work: Callable[[Any], object],
    rounds: int = ROUNDS,
    reset: Callable[[Any], object] = lambda classifier: classifier.predict_proba(OTHER),
    notes: Callable[[], dict[str, str]] = dict,
) -> None:
    """A median leaves out the first round, which may compile."""

    def forget() -> None:
        for classifier in classifiers.values():
            if isinstance(classifier, RelationClassifier):
                reset(classifier)

    works = {name: lambda _, own=own: work(own) for name, own in classifiers.items()}
    report(title, in_turns(works, rounds, 0, forget), notes())


def time_one(classifiers: Classifiers, queries: Sequence[Example]) -> None:
    def alone(classifier: Any) -> float:
        for query in queries:  # Every length is met once before it is timed.
            classifier.predict_proba([query])
        return median(seconds(partial(classifier.predict_proba, [query])) for query in queries)

    report("One sentence, warm", {name: alone(own) for name, own in classifiers.items()})


def time_extract(classifiers: Classifiers, marked: str) -> None:
    text, entities = re.sub(r"[][]", "", marked), re.findall(r"\[(.*?)]", marked)
    pairs = list(ordered_pairs(text, find_entities(text, entities)).values())

    def work(classifier: Any) -> object:
        if isinstance(classifier, RelationClassifier):
            return classifier.extract(text, entities)
        return classifier.predict_proba(pairs)

    race(f"extract, {len(entities)} entities", classifiers, work, 1 if len(pairs) > 500 else 7)


def time_fit(classifiers: Classifiers, data: Sequence[Example]) -> None:
    """The labels are arbitrary, as no split has 100 relations."""
    examples = [replace(e, label=f"relation {n % 100}") for n, e in enumerate(data[:200])]

    def work(classifier: Any) -> None:
        classifier.fit(examples)
        classifier.predict_proba(data[200:300])

    title = "fit 100 classes of 2, and predict 100"
    race(title, classifiers, work, reset=lambda classifier: classifier.fit(OTHER))


def time_bulk(classifiers: Classifiers, queries: Sequence[Example]) -> None:
    """All have the same classes, in the same order."""
    ours, labels = classifiers["tfc_jax"], [query.label for query in queries]
    classes, answers = np.array(ours.classes_), {}

    def work(classifier: Any) -> None:
        answers[classifier] = classes[classifier.predict_proba(queries).argmax(axis=1)]

    def notes() -> dict[str, str]:
        return {
            name: f"  {np.mean(answers[own] == labels):.1%} right, "
            f"{np.mean(answers[own] == answers[ours]):.1%} as ours"
            for name, own in classifiers.items()
        }

    race(f"{len(queries)} sentences", classifiers, work, notes=notes)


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
    parser.add_argument("--long", default="val_pubmed", help="its 100 longest sentences are timed")
    parser.add_argument("--sentences", type=int, default=300, help="for the bulk timing")
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead (Linux)")
    options = parser.parse_args()

    about, data = load_descriptions(options.data), load_examples(options.data)
    data = [replace(e, label=about[e.label].name) if e.label in about else e for e in data]
    data = [data[number] for number in np.random.default_rng(0).permutation(len(data))]
    labels = sorted({example.label for example in data})
    examples = [e for label in labels for e in [e for e in data if e.label == label][:5]]
    queries = data[-options.sentences :]
    dtype = devices.announce("auto")
    ours = RelationClassifier.load(options.model).fit(examples)
    with tempfile.TemporaryDirectory() as folder:
        examples_file = write(Path(folder, "examples.jsonl"), examples[:10])
        if options.memory:
            return peak_memory(ours.bundle, examples_file, queries)
        queries_file = write(Path(folder, "queries.jsonl"), queries[:10])
        classifiers = {
            "tfc_jax": ours,
            "PyTorch": TorchClassifier(options.model, dtype),
            f"tfc_jax, context={CONTEXT}": RelationClassifier.load(options.model, context=CONTEXT),
            f"PyTorch, context={CONTEXT}": TorchClassifier(options.model, dtype, CONTEXT),
        }
        others = {"tfc_jax, int8": RelationClassifier.load(options.model, precision="int8")}
        others |= {
            f"ONNX Runtime, {t}": OnnxClassifier(options.model, t) for t in ("float32", "int8")
        }
        for classifier in (classifiers | others).values():
            classifier.fit(examples)
        exact = others["ONNX Runtime, float32"].predict_proba(queries[:20])
        error = np.abs(ours.predict_proba(queries[:20]) - exact).max()
        print(f"jax {jax.__version__} in {dtype}; probabilities differ by at most {error:.1e}")
        if not error < (1e-3 if dtype == "float32" else 0.1):
            raise SystemExit("The two models are not the same.")
        time_bulk(classifiers | others, queries)
        time_commands(options.model, dtype, examples_file, queries_file)
    time_one(classifiers, queries[:40])
    longest = sorted(load_examples(options.long), key=lambda example: len(example.text))[-100:]
    for title, some in {"50 sentences": queries[:50], "100 long sentences": longest}.items():
        race(title, classifiers, methodcaller("predict_proba", some))
    for marked in CROWDED:
        time_extract(classifiers, marked)
    time_fit(classifiers, data)


if __name__ == "__main__":
    with command_line():
        main()
