"""Runs, end to end, on one device."""

import json
import logging
import shutil
import signal
import time

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file

from tests import tiny
from tfc_jax import devices
from tfc_jax.commands.evaluate import evaluate_model, evaluate_run
from tfc_jax.commands.train import train
from tfc_jax.config import load_config
from tfc_jax.errors import UserError
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.experiments import fewshot
from tfc_jax.experiments.fewshot import load_corpus
from tfc_jax.experiments.setup import build
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import main
from tfc_jax.training import loop
from tfc_jax.training.checkpoints import Checkpoints
from tfc_jax.training.staged import StagedTrainer
from tfc_jax.training.step import Trainer
from tfc_jax.workdir import Workdir


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_a_run_leaves_results_logs_and_a_model(finished_run):
    [row] = json.loads((finished_run / "results.json").read_text())
    assert row | {"value": 0, "ci95": 0} == {
        "split": "demo_val",
        "setting": "3-way-1-shot",
        "metric": "accuracy",
        "value": 0,
        "ci95": 0,
        "count": 60,
    }
    assert list(tiny.scalars(finished_run)) == list(range(1, tiny.STEPS + 1))
    assert list(tiny.scalars(finished_run, "validation/score")) == [3, 6]
    assert (
        np.abs(
            load_file(finished_run / "model" / "model.safetensors")["embedder.layers.1.key.up"]
        ).max()
        > 0
    )


def test_the_head_joins_after_its_delay(finished_run):
    assert list(tiny.scalars(finished_run, "train/marker_loss")) == [1, 2, 3, 4, 5, 6]
    assert list(tiny.scalars(finished_run, "train/cross_entropy")) == [3, 4, 5, 6]
    weights = load_file(finished_run / "model" / "model.safetensors")
    before, centre, _ = np.abs(np.split(weights["cnn.conv.window.kernel"], 3))
    assert 0 < before.max() < 0.01 < centre.mean()  # It was fitted, and then trained.


def test_a_run_cut_to_end_after_its_delay_still_fits_its_head(config_flag, tmp_path, monkeypatch):
    def interrupt(self, step):
        if step == 5:
            raise KeyboardInterrupt

    command = [config_flag, f"--workdir={tmp_path}"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="interrupted"):
        patch.setattr(StagedTrainer, "prepare", interrupt)
        main([*command, "--config.train.steps=20"])
    main(command)
    assert list(tiny.scalars(tmp_path, "validation/score")) == [6]  # and none while the head waits
    kernel = load_file(tmp_path / "model" / "model.safetensors")["cnn.conv.window.kernel"]
    assert np.abs(np.split(kernel, 3)[0]).max() < 0.01


def test_a_head_from_another_run_is_not_fitted_again(finished_run, config_flag):
    name, start = config_flag.removeprefix("--config="), {"init_from": str(finished_run)}
    assert load_config(name, start).train.head_delay == 0
    with pytest.raises(UserError, match="init_from brings a trained head"):
        load_config(name, start | {"train.head_delay": "0.5"})


def test_eval_repeats_the_runs_result(finished_run, capsys):
    [row] = json.loads((finished_run / "results.json").read_text())
    main(["eval", f"--workdir={finished_run}"])
    assert (
        f"3-way-1-shot  accuracy  {row['value']:.2f} ± {row['ci95']:.2f}" in capsys.readouterr().out
    )


def test_a_saved_model_scores_a_file_as_its_checkpoint_does(run, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda: False)
    rng = np.random.default_rng(0)
    entities = {"h": ["", "", [[0]]], "t": ["", "", [[3]]]}
    words = ["the", "of", "in", "was", "is"]
    data = {
        label: [{"tokens": rng.choice(words, 5).tolist(), **entities} for _ in range(3)]
        for label in "abcde"
    }
    (path := tmp_path / "mine.json").write_text(json.dumps(data))
    record = json.loads((run / "config.json").read_text())
    record["config"]["evaluation"].update(settings=[[5, 1]], queries=10_000)
    (run / "config.json").write_text(json.dumps(record))
    [from_checkpoint] = evaluate_run(Workdir(run), str(path), None)
    assert evaluate_model(str(run / "model"), str(path), None) == [from_checkpoint]
    assert (from_checkpoint.split, from_checkpoint.count) == ("mine", 10_000)


def test_after_kill_9_the_same_command_ends_with_the_same_parameters(
    finished_run, config_flag, tmp_path
):
    arguments = [config_flag, f"--workdir={tmp_path}"]
    process = tiny.start_tfc(*arguments)
    while not tiny.saved_steps(tmp_path) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert 0 < max(tiny.saved_steps(tmp_path)) < tiny.STEPS
    main(arguments)
    assert tiny.scalars(tmp_path) == tiny.scalars(finished_run)
    for name in ("model/model.safetensors", "results.json"):
        assert (tmp_path / name).read_bytes() == (finished_run / name).read_bytes()


def test_more_steps_extend_a_run(run, config_flag, caplog):
    before = tiny.scalars(run)
    main([config_flag, f"--workdir={run}", "--config.train.steps=8"])
    assert "Resuming after step 6 of 8" in caplog.text
    assert tiny.scalars(run).keys() - before.keys() == {7, 8}
    assert tiny.saved_steps(run)[-1] == Workdir(run).record()["config"]["train"]["steps"] == 8


@pytest.mark.parametrize(
    ("override", "message"),
    [("seed=1", "seed is 1, not 0"), ("train.steps=5", "steps is 5, not 6")],
)
def test_another_config_is_refused(run, config_flag, override, message):
    before = tiny.contents(run)
    with pytest.raises(SystemExit, match=message):
        main([config_flag, f"--workdir={run}", f"--config.{override}"])
    assert tiny.contents(run) == before


def test_an_extension_that_was_interrupted_can_be_taken_back(run, config_flag):
    record = json.loads((run / "config.json").read_text())
    record["config"]["train"]["steps"] = 6000
    (run / "config.json").write_text(json.dumps(record))
    assert Workdir(run).check(load_config(config_flag.removeprefix("--config="), {}))


def test_more_passes_extend_a_run_and_fewer_are_refused(run, config_flag):
    name = config_flag.removeprefix("--config=")
    assert Workdir(run).check(load_config(name, {"train.max_passes": "21"}))
    with pytest.raises(UserError, match="max_passes is 19, not 20"):
        Workdir(run).check(load_config(name, {"train.max_passes": "19"}))


def test_changed_data_is_refused(run, config_flag, monkeypatch):
    load = fewshot.load_examples
    monkeypatch.setattr(fewshot, "load_examples", lambda source: load(source)[1:])
    with pytest.raises(SystemExit, match="has changed since"):
        main([config_flag, f"--workdir={run}"])


def test_a_foreign_or_busy_folder_is_refused(tmp_path, config_flag):
    with Workdir(tmp_path).lock(), pytest.raises(SystemExit, match="another run is using"):
        main([config_flag, f"--workdir={tmp_path}"])
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(SystemExit, match="holds other files"):
        main([config_flag, f"--workdir={tmp_path}"])
    assert (tmp_path / "results.json").read_text() == "mine"


def test_damaged_and_newer_files_are_refused(run):
    for path in run.glob("checkpoints/*/params/**/d/*"):
        path.write_bytes(b"")
    with pytest.raises(SystemExit, match="checkpoint cannot be read"):
        main(["eval", f"--workdir={run}"])
    command = ["eval", f"--model={run / 'model'}", "--data=demo_val"]
    (run / "model" / "model.safetensors").write_bytes(b"")
    with pytest.raises(SystemExit, match="missing or damaged"):
        main(command)
    (run / "model" / "model.json").write_text('{"format": 99}')
    with pytest.raises(SystemExit, match="format 99"):
        main(command)


class Line:
    """A task of one weight whose validation scores, and the item that breaks it, are given."""

    def __init__(self, scores, broken_item=None):
        self.scores, self.broken_item, self.items = iter(scores), broken_item, 0
        self.weights = []

    def sample(self, rng, number):
        self.items += 1
        return np.float32(np.nan if self.items == self.broken_item else rng.normal())

    def loss(self, model, item, key):
        return {"loss": (model(jnp.ones(1))[0] - item) ** 2}

    def validate(self, model):
        self.weights.append(float(model.kernel[0, 0]))
        return next(self.scores)


def train_line(task, folder, **settings):
    config = tiny.config("").train
    config.update({"batch_size": 1, "validate_every": 2, "head_delay": 0.0} | settings)
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    with Checkpoints(folder / "checkpoints") as checkpoints:
        loop.train(
            Trainer(model, task, config, seed=0), task.validate, checkpoints, folder / "tensorboard"
        )
        loop.restore_best(model, checkpoints)
    return float(model.kernel[0, 0])


def test_the_best_and_the_latest_states_are_kept_across_a_resume(tmp_path):
    task = Line([1.0, 3.0, 2.0, 0.0])
    train_line(task, tmp_path)
    assert train_line(task, tmp_path, steps=8) == task.weights[1] != task.weights[3]
    assert tiny.saved_steps(tmp_path) == [4, 8]


def test_patience_stops_a_run_for_good(tmp_path):
    task = Line([1.0, 3.0, 2.0, 2.5])
    for _ in range(2):
        assert train_line(task, tmp_path, steps=20, patience=2) == task.weights[1]
        assert tiny.saved_steps(tmp_path) == [4, 8]


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tmp_path):
    with pytest.raises(UserError, match=r"step 4: not finite.*loss.*checkpoint of step 3 is kept"):
        train_line(Line([1.0], broken_item=4), tmp_path)
    assert tiny.saved_steps(tmp_path) == [2, 3]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_step_and_stops(tmp_path, number):
    class Interrupted(Line):
        def sample(self, rng, item):
            if item == 3:  # while step 3 is under way
                signal.raise_signal(number)
            return super().sample(rng, item)

    handler = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt):
        train_line(Interrupted([1.0]), tmp_path, save_every=100)
    assert tiny.saved_steps(tmp_path) == [2, 3]
    assert signal.getsignal(number) == handler


def test_accumulation_changes_nothing(tmp_path):
    for parts in (1, 2):
        train_line(Line([1.0] * 3), tmp_path / str(parts), batch_size=5, accumulate=parts)
    for tag in ("train/loss", "train/gradient_norm", "train/weight_norm"):
        assert tiny.scalars(tmp_path / "2", tag) == pytest.approx(
            tiny.scalars(tmp_path / "1", tag), rel=1e-5
        )


def test_an_unused_nvidia_gpu_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(devices, "NVIDIA_DRIVER", tmp_path)
    with caplog.at_level(logging.INFO, "tfc_jax"):
        devices.announce("float32")
    assert caplog.messages[0] == "Devices: 1 x cpu on 1 host(s). Precision: float32."
    assert "NVIDIA GPU that JAX cannot use" in caplog.messages[1]


@pytest.mark.parametrize(("native", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_precision_follows_the_cpu(monkeypatch, native, precision):
    monkeypatch.setitem(devices.CPU_FEATURES, "AVX512BF16", native)
    assert devices.announce("auto") == precision


def test_the_demo_learns(tmp_path):
    config = load_config("demo", {"evaluation.settings": "((5, 1),)", "evaluation.queries": "1500"})
    untrained = build(config)
    encoded = EncodedCorpus(
        load_corpus(untrained, "demo_val"), make_matcher(untrained), untrained.tokenize
    )
    [before] = Evaluation(encoded.corpus, config.evaluation)(encoded, {})
    [after] = train(config, Workdir(tmp_path))
    assert after.value - after.ci95 > before.value + before.ci95
