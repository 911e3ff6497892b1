import os

import jax
import pytest

from tests import tiny
from tfc_jax import RelationClassifier
from tfc_jax.main import main

# The tolerances and the simulated devices are for the CPU, in child processes too.
jax.config.update("jax_platforms", "cpu")
os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory, worker_id):
    """Many tests compile the same step, some of them in other processes."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base if worker_id == "master" else base.parent) / "xla")  # one for all workers
    jax.config.update("jax_compilation_cache_dir", folder)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder


@pytest.fixture(scope="session")
def fewrel_folder():
    return tiny.data_folder("fewrel")


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return tiny.write_encoder(tmp_path_factory.mktemp("encoder"))


def write_config(folder, function, encoder):
    path = folder / "tiny.py"
    path.write_text(
        f"from tests import tiny\nget_config = lambda: tiny.{function}({str(encoder)!r})"
    )
    return f"--config={path}"


@pytest.fixture(scope="session")
def config_flag(tmp_path_factory, encoder_folder):
    return write_config(tmp_path_factory.mktemp("config"), "config", encoder_folder)


@pytest.fixture(scope="session")
def marker_flag(tmp_path_factory, encoder_folder):
    return write_config(tmp_path_factory.mktemp("config"), "marker_config", encoder_folder)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, config_flag):
    """An unbroken run on one device. Tests that would change it take a copy."""
    workdir = tmp_path_factory.mktemp("finished")
    main([config_flag, f"--workdir={workdir}"])
    return workdir


@pytest.fixture(scope="session")
def marker_run(tmp_path_factory, marker_flag):
    workdir = tmp_path_factory.mktemp("markers")
    main([marker_flag, f"--workdir={workdir}"])
    return workdir


@pytest.fixture(scope="session")
def domain_flag(tmp_path_factory, encoder_folder):
    return write_config(tmp_path_factory.mktemp("config"), "domain_config", encoder_folder)


@pytest.fixture(scope="session")
def domain_run(tmp_path_factory, domain_flag):
    workdir = tmp_path_factory.mktemp("domains")
    main([domain_flag, f"--workdir={workdir}"])
    return workdir


@pytest.fixture(scope="session")
def small():
    """Shared by the tests, each of which fits it afresh."""
    return RelationClassifier.load("small", precision="float32")
