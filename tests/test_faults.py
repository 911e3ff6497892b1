"""Each fault ends in the right result or in one clear message, with nothing lost."""

import gc
import random
import resource
import socket
import time

import pytest

from tests import tiny
from tests.test_training import Line, train_line
from tfc_jax.errors import UserError
from tfc_jax.main import main

SCORES = [1.0] * 100
LINE = """
import sys, pathlib, tests.test_training as t
t.train_line(t.Line([1.0] * 100), pathlib.Path(sys.argv[1]), steps=40, validate_every=40)
"""
FULL = """
import sys, pathlib, resource, tests.test_training as t, tfc_jax.main, tfc_jax.training.scalars
tfc_jax.training.scalars.Scalars._write = lambda *_, **__: None
tfc_jax.main.run = lambda *_: t.train_line(t.Line([1.0] * 100), pathlib.Path(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
tfc_jax.main.main(["--config=demo"])
"""


def test_kills_at_random_moments_change_nothing(tmp_path):
    """Nearly all the time of these steps goes into saving them, so the kills land there."""
    rng, folder = random.Random(0), tmp_path / "killed"
    for _ in range(2):
        before, process = tiny.saved_steps(folder), tiny.start("-c", LINE, folder)
        while tiny.saved_steps(folder) == before and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        process.communicate()
    assert 1 < max(tiny.saved_steps(folder)) < 40
    resumed = train_line(Line(SCORES), folder, steps=40, validate_every=40, save_every=40)
    unbroken = train_line(Line(SCORES), tmp_path, steps=40, validate_every=40, save_every=40)
    assert resumed == unbroken
    assert tiny.scalars(folder) == tiny.scalars(tmp_path)


@pytest.mark.filterwarnings("error:.*tfevents:pytest.PytestUnraisableExceptionWarning")
@pytest.mark.usefixtures("capsys")  # The limit would hit the files that capture output, too.
def test_a_full_disk_stops_the_run_and_it_resumes(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Filling(Line):
        def validate(self, model):
            if self.weights:
                resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
            return super().validate(model)

    try:
        with pytest.raises((UserError, OSError), match="too large"):
            train_line(Filling(SCORES), tmp_path / "full")
        gc.collect()  # A file that was left open would now add a message of its own.
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tiny.saved_steps(tmp_path / "full") == [2, 3]
    for folder in ("full", "unbroken"):
        train_line(Line(SCORES), tmp_path / folder)
    assert tiny.scalars(tmp_path / "full") == tiny.scalars(tmp_path / "unbroken")


def test_a_checkpoint_that_cannot_be_written_is_one_message(tmp_path):
    """The storage layer's errors are not OSErrors, and its other writes fail later."""
    train_line(Line(SCORES), tmp_path, steps=2)
    process = tiny.start("-c", FULL, tmp_path, JAX_ENABLE_COMPILATION_CACHE=False)
    log = process.communicate()[1]
    assert (process.returncode, "Traceback" in log) == (1, False)
    assert "step 3 could not be saved" in log.splitlines()[-1]
    assert tiny.saved_steps(tmp_path) == [2]


def test_with_no_network_a_cached_encoder_loads_and_another_is_one_message(small, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        hub = f"http://127.0.0.1:{closed.getsockname()[1]}"
    (path := tmp_path / "a.csv").write_text("text,label\n<e1>Ada</e1> met <e2>Jon</e2>.,met")
    command = ["predict", path, f"--examples={path}", "--model=small"]
    warm = tiny.start_tfc(*command, HF_ENDPOINT=hub)
    cold = tiny.start_tfc(*command, HF_HUB_OFFLINE=1, HF_HUB_CACHE=tmp_path / "empty")
    assert '"predicted": "met"' in tiny.finish(warm)[0]
    output, log = cold.communicate()
    assert (output, cold.returncode, "Traceback" in log) == ("", 1, False)
    assert "could not be downloaded from Hugging Face" in log.splitlines()[-1]


def test_more_ways_than_relations(config_flag, tmp_path):
    with pytest.raises(SystemExit, match=r"21-way-2-shot needs 21 relations .* there are 20"):
        main([config_flag, f"--workdir={tmp_path}", "--config.episode.ways=21"])
    assert not tiny.contents(tmp_path)
