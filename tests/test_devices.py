"""The same training on 1 device, on 4 devices, in 2 processes and under pmap."""

import json
import shutil
import socket

import pytest

from tests import tiny
from tfc_jax.main import main


def same_losses(losses, finished_run):
    assert losses == pytest.approx(tiny.scalars(finished_run), rel=1e-4)


def run_on_two_hosts(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = [
        tiny.start_tfc(
            *arguments,
            JAX_COORDINATOR_ADDRESS=address,
            JAX_COORDINATOR_BIND_ADDRESS=address,
            JAX_NUM_PROCESSES=2,
            JAX_PROCESS_ID=number,
        )
        for number in range(2)
    ]
    try:
        return [tiny.finish(host) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


@pytest.fixture(scope="module")
def four_devices(config_flag, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("four")
    _, log = tiny.finish(tiny.start_tfc(config_flag, f"--workdir={workdir}", JAX_NUM_CPU_DEVICES=4))
    assert "Devices: 4 x cpu on 1 host(s). Precision: float32." in log
    return workdir


@pytest.fixture(scope="module")
def two_hosts(config_flag, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("two")
    (table, log), (silence, _) = run_on_two_hosts(config_flag, f"--workdir={workdir}")
    assert "Devices: 2 x cpu on 2 host(s)" in log
    assert "accuracy" in table
    assert "accuracy" not in silence
    return workdir


@pytest.mark.parametrize("setup", ["four_devices", "two_hosts"])
def test_a_batch_of_three_gives_the_same_run(setup, finished_run, request):
    workdir = request.getfixturevalue(setup)
    same_losses(tiny.scalars(workdir), finished_run)
    [ours], [theirs] = (
        json.loads((w / "results.json").read_text()) for w in (workdir, finished_run)
    )
    assert ours["value"] == pytest.approx(theirs["value"], abs=2)  # One near tie may flip.


@pytest.mark.parametrize("kind", ["marker", "domain"])
def test_other_tasks_have_the_same_losses_on_four_devices(kind, request, tmp_path):
    flag, run = (request.getfixturevalue(f"{kind}_{name}") for name in ("flag", "run"))
    tiny.finish(tiny.start_tfc(flag, f"--workdir={tmp_path}", JAX_NUM_CPU_DEVICES=4))
    same_losses(tiny.scalars(tmp_path), run)


def test_pmap_gives_the_same_losses(finished_run, config_flag):
    printed, _ = tiny.finish(
        tiny.start("scripts/train_pmap.py", config_flag, JAX_NUM_CPU_DEVICES=4)
    )
    same_losses(
        {int(step): float(loss) for _, step, _, loss in map(str.split, printed.splitlines())},
        finished_run,
    )


def test_checkpoints_move_between_device_counts(four_devices, two_hosts, config_flag, tmp_path):
    extend = [config_flag, "--config.train.steps=8"]
    four_to_two = shutil.copytree(four_devices, tmp_path / "four_to_two")
    run_on_two_hosts(*extend, f"--workdir={four_to_two}")
    two_to_one = shutil.copytree(two_hosts, tmp_path / "two_to_one")
    main([*extend, f"--workdir={two_to_one}"])
    assert list(tiny.scalars(two_to_one)) == list(range(1, 9))
    same_losses(tiny.scalars(four_to_two), two_to_one)
