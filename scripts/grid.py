"""Runs the experiments of both papers, and prints each table beside the paper's.

    python scripts/grid.py crossre ablation     # or plugin, glove, cross_domain, and so on
    python scripts/grid.py plugin --only=GloVe  # the rows whose names have this text
    python scripts/grid.py crossre --report     # what has finished, with no training

Run it again to resume. Tables that share a run train it once. On Linux, --jobs=N gives each of N
runs at a time its own share of the cores, which on a CPU finishes sooner than one run on them all.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfc_jax.config import default_workdir, load_config
from tfc_jax.configs.crossre import SETUPS
from tfc_jax.main import command_line
from tfc_jax.reports.results import columns
from tfc_jax.workdir import Workdir

MINILM = {"model.encoder": "sentence-transformers/all-MiniLM-L6-v2"}
EPISODES = {"evaluation.queries": "4000"}  # Every small model is scored on the same ones.
SMALL_BERT = MINILM | EPISODES | {"model.frozen_layers": "0", "model.skip_top": "0"}
SMALL_BERT |= {"train.embedder_rate": "2e-3", "train.steps": "300", "train.save_every": "100"}
# These tables compare heads, so each head trains from the first step.
SMALL_TFC = SMALL_BERT | {"train.head_delay": "0", "train.head_rate": "4e-4"}
SMALL_TFC |= {"model.head.filters": "144", "model.head.units": "72", "model.head.task_size": "288"}
# At the paper's rate MiniLM would need far more passes, so it trains LoRA on a short schedule.
SMALL_CROSSRE = MINILM | {"model.lora_rank": "16", "train.max_passes": "3", "train.pairs": "16"}
SMALL_CROSSRE |= {"train.embedder_rate": "2e-3", "train.head_rate": "1e-3", "train.clip_norm": "1"}
SMALL_CROSSRE |= {"train.warmup": "0.1", "train.final_rate": "0"}
SMALL_CROSSRE |= {"train.validate_every": "1000", "validation.pairs": "50"}
MODES = ("none", "gate", "combine")
SETTINGS = ("5-way-1-shot", "5-way-5-shot", "10-way-1-shot", "10-way-5-shot")


class Row(NamedTuple):
    name: str
    config: str
    runs: Sequence[dict[str, str]]  # the overrides of each
    paper: str = ""  # quoted


class Table(NamedTuple):
    rows: Sequence[Row]
    cells: Sequence[tuple[str, str, str]]  # split, setting, metric


def seeds(count: int, overrides: dict[str, str]) -> list[dict[str, str]]:
    return [overrides | ({"seed": str(seed)} if seed else {}) for seed in range(count)]


def accuracy(*splits: str) -> list[tuple[str, str, str]]:
    return [(split, setting, "accuracy") for split in splits for setting in SETTINGS]


def crossre_rows() -> Iterator[Row]:
    paper = ["35.48 / 36.47", "25.96", "36.90 / 38.66", "34.10", "34.99", "35.92"]
    quoted = dict(zip(SETUPS, paper, strict=True))
    for setup, figures in quoted.items():
        yield Row(f"{setup}, MiniLM", f"crossre:{setup}", seeds(3, SMALL_CROSSRE), figures)
    for setup in ("baseline", "domain_markers"):
        runs = [{"validation.pairs": "800"}]  # All of dev would take longer than the pass itself.
        yield Row(f"{setup}, BERT-base", f"crossre:{setup}", runs, quoted[setup])


def recipe_rows() -> Iterator[Row]:
    dev_only = {"data.test": "None"}
    for config, encoder in (("crossre", "BERT-base"), ("crossre:small", "MiniLM")):
        yield Row(f"ours, {encoder}", config, seeds(3, dev_only))
        yield Row(f"no types, {encoder}", config, [dev_only | {"model.head.types": "none"}])
    yield Row("all pairs, MiniLM", "crossre:small", [dev_only | {"model.no_relation": "True"}])
    yield Row("one pass, BERT-base", "crossre:one_pass", [dev_only])


def plugin_rows() -> Iterator[Row]:
    paper = iter(
        [
            "75.25 / 86.02 / 59.37 / 77.18",
            "75.97 / 87.49 / 61.28 / 78.03",
            "75.62 / 87.33 / 61.41 / 78.22",
            "70.21 / 81.25 / 49.22 / 67.29",
            "72.48 / 82.12 / 54.67 / 69.10",
            "72.13 / 82.35 / 55.44 / 69.01",
            "78.31 / 89.18 / 63.51 / 78.77",
            "80.22 / 88.60 / 65.73 / 79.22",
            "80.03 / 89.79 / 65.92 / 79.83",
        ]
    )
    for name, config, runs in (
        ("Proto, GloVe", "proto", [EPISODES]),
        (
            "GNN, GloVe",
            "gnn",
            [EPISODES, EPISODES | {"episode.ways": "10", "train.batch_size": "1"}],
        ),
        ("Proto, MiniLM", "proto_bert", [SMALL_BERT]),
    ):
        yield from (Row(f"{name}, {m}", f"{config}:{m}", runs, next(paper)) for m in MODES)


TABLES = {
    "crossre": Table(
        list(crossre_rows()), [(f"crossre_{s}", "average", "macro_f1") for s in ("dev", "test")]
    ),
    "recipe": Table(
        list(recipe_rows()),
        [
            (split, "average", metric)
            for split in ("crossre_dev", "crossre_dev (all pairs)")
            for metric in ("macro_f1", "micro_f1")
        ],
    ),
    "ablation": Table(
        [Row(m, f"fewrel:{m}", seeds(3, SMALL_TFC)) for m in ("none", "concat", *MODES[1:])],
        accuracy("val_wiki"),
    ),
    "plugin": Table(list(plugin_rows()), accuracy("val_wiki")),
    "glove": Table(
        [
            Row("none, GloVe", "fewrel_glove:none", [EPISODES]),
            Row("gate, GloVe", "fewrel_glove:gate", [EPISODES], "80.73 / 89.26 / 64.30 / 79.15"),
            Row("combine, GloVe", "fewrel_glove", [EPISODES], "80.71 / 89.17 / 63.97 / 79.32"),
            Row("gate, BERT-base", "fewrel:gate", [{}], "83.27 / 91.13 / 68.58 / 81.11"),
            Row("combine, BERT-base", "fewrel", [{}], "83.33 / 91.13 / 69.02 / 80.37"),
        ],
        accuracy("val_wiki"),
    ),
    "cross_domain": Table(
        [Row(mode, f"fewrel2:{mode}", [SMALL_TFC]) for mode in MODES[1:]],
        accuracy("val_semeval", "val_pubmed"),
    ),
}


def results(config: str, overrides: dict[str, str]) -> list[dict]:
    """A run's rows, or none if it has not finished."""
    workdir = Workdir(default_workdir(config, overrides))
    if not (path := workdir.path / "results.json").exists():
        return []
    workdir.check(load_config(config, overrides))  # The config's defaults may have changed.
    return json.loads(path.read_bytes())


def train(rows: Sequence[Row], jobs: int) -> None:
    commands = dict.fromkeys(
        (f"--config={row.config}", *(f"--config.{name}={v}" for name, v in overrides.items()))
        for row in rows
        for overrides in row.runs
        if not results(row.config, overrides)
    )
    shares = np.array_split(sorted(os.sched_getaffinity(0)), jobs) if jobs > 1 else []

    def take_cores() -> None:
        if shares:
            os.sched_setaffinity(0, shares.pop().tolist())  # A thread's processes inherit them.

    def run(options: Sequence[str]) -> None:
        command = [sys.executable, "-m", "tfc_jax.main", *options]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            pool.shutdown(wait=False, cancel_futures=True)
            sys.exit(f"This run failed: {' '.join(command)}")

    with ThreadPoolExecutor(jobs, initializer=take_cores) as pool:
        list(pool.map(run, commands))


def cell(found: Sequence[dict]) -> str:
    """One run's own 95% interval, or Student's over the seeds, with their number."""
    if len(found) < 2:
        return "{value:.1f} ± {ci95:.1f}".format(**found[0]) if found else "-"
    values = [row["value"] for row in found]
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.1f} ± {half:.1f} ({len(values)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--only", default="", help="train only the rows with this in their name")
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    most = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if not 1 <= options.jobs <= most:
        parser.error(f"--jobs must be from 1 to {most} here")
    if not options.report:
        rows = [row for name in options.tables for row in TABLES[name].rows]
        train([row for row in rows if options.only in row.name], options.jobs)
    for name in options.tables:
        table = TABLES[name]
        lines = [[name, *(" ".join(wanted) for wanted in table.cells), "paper (quoted)"]]
        for row in table.rows:
            found = [r for overrides in row.runs for r in results(row.config, overrides)]
            cells = [
                cell([r for r in found if (r["split"], r["setting"], r["metric"]) == wanted])
                for wanted in table.cells
            ]
            lines.append([row.name, *cells, row.paper])
        print(columns(lines), end="\n\n", flush=True)


if __name__ == "__main__":
    with command_line():
        main()
