"""A model small enough to train in seconds, and ways to look into its runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tfc_jax.configs import crossre, demo, fewrel_plus
from tfc_jax.training.scalars import read_scalars

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STEPS = 6


def data_folder(name):
    """A folder of TFC_DATA. Without it, the test is skipped."""
    if not (folder := Path(os.environ.get("TFC_DATA", "absent"), name)).is_dir():
        pytest.skip(f"TFC_DATA has no {name} folder")
    return folder


def write_encoder(folder):
    """The random reference BERT, with more positions and a vocabulary of a few common words."""
    config = json.loads((REFERENCE / "bert" / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 40}))
    weights = load_file(REFERENCE / "bert" / "model.safetensors")
    positions = weights[name := "embeddings.position_embeddings.weight"]
    weights[name] = np.concatenate([positions, -positions])
    save_file(
        {f"bert.{name}": value for name, value in weights.items()}, folder / "model.safetensors"
    )
    words = "the of in was is a and to by for at his her with from on s . , ' has as"
    (folder / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "@", "#", *words.split()])
    )
    return folder


def config(encoder):
    config = demo.get_config()
    config.precision = "float32"
    config.model.update(encoder=encoder, lora_rank=2, frozen_layers=1, max_length=20)
    config.model.head.update(filters=8, units=4, task_size=6, dropout=0.1)
    config.episode.update(ways=3, shots=2, queries=1)
    config.train.update(steps=STEPS, batch_size=3, save_every=1, validate_every=3)
    config.train.update(head_delay=0.4, head_rate=4e-4)
    config.validation.update(settings=((3, 1),), queries=60)
    config.evaluation.update(settings=((3, 1),), queries=60)
    config.calibration.update(settings=((3, 1),), queries=60)
    return config


def marker_config(encoder):
    markers, paper = fewrel_plus.get_config(), config(encoder)
    markers.update(precision="float32", data=paper.data.to_dict(), validation=paper.validation)
    markers.model.update(skip_top=1, encoder=encoder, lora_rank=2, max_length=20)
    markers.episode.update(max_ways=3, negatives=2)
    markers.train.update(steps=4, batch_size=3, validate_every=4)
    markers.calibration.update(settings=((1, 2), (3, 0), (3, 1)), queries=60)
    markers.evaluation.update(settings=((3, 1),), queries=60)
    return markers


def domain_config(encoder):
    config = crossre.get_config()
    config.update(precision="float32", init_from=None)
    config.data.update(train="demo_train", validation="demo_train", test=None)
    config.model.update(skip_top=0, encoder=encoder, lora_rank=2, max_length=40)
    config.model.head.update(one_pass=True, context=0)
    config.train.update(steps=4, batch_size=3, pairs=8, min_steps=0)
    return config


def start(*arguments, **environment):
    """Starts Python in a new process."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_tfc(*arguments, **environment):
    return start("-m", "tfc_jax.main", *arguments, **environment)


def finish(process):
    try:
        output, log = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, log
    return output, log


def scalars(workdir, tag="train/loss"):
    """A TensorBoard scalar by step."""
    return read_scalars(workdir / "tensorboard").get(tag, {})


def saved_steps(workdir):
    return sorted(int(p.name) for p in workdir.glob("checkpoints/*") if p.name.isdigit())


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }
