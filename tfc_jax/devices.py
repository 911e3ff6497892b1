"""The devices: which there are, their precision, and how arrays are spread over them."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from numpy._core._multiarray_umath import __cpu_features__ as CPU_FEATURES

from tfc_jax.data.packing import round_up
from tfc_jax.errors import UserError

log = logging.getLogger(__name__)

TRAINING_PRECISIONS = ("auto", "float32", "bfloat16")
PRECISIONS = (*TRAINING_PRECISIONS, "int8")
NVIDIA_DRIVER = Path("/dev/nvidiactl")
MOST_BATCHES_AT_ONCE = 4
MALLOC_OPTIONS = {-1: 2**31 - 1, -4: 0, -8: 1}  # M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX
MOST_CORES_FOR_ONE_ARENA = 4


def connect_hosts() -> None:
    """Joins the other hosts if the environment names any. It must precede all other use of JAX."""
    env = os.environ
    if "JAX_NUM_PROCESSES" in env:
        numbered = env["JAX_NUM_PROCESSES"].isdigit() and env.get("JAX_PROCESS_ID", "").isdigit()
        if not numbered or "JAX_COORDINATOR_ADDRESS" not in env:
            raise UserError(
                "several hosts need JAX_COORDINATOR_ADDRESS, "
                "and numbers in JAX_NUM_PROCESSES and JAX_PROCESS_ID"
            )
        address = env["JAX_COORDINATOR_ADDRESS"]
        jax.distributed.initialize(
            address,
            num_processes=int(env["JAX_NUM_PROCESSES"]),
            process_id=int(env["JAX_PROCESS_ID"]),
            cluster_detection_method="deactivate",
            # By default it would listen on every interface.
            coordinator_bind_address=env.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        )
    elif env.get("TFC_DISTRIBUTED") == "1":
        jax.distributed.initialize()  # It finds TPU pods, Slurm and Open MPI.


def is_lead() -> bool:
    """Whether this is the host that writes files and results."""
    return jax.process_index() == 0


def keep_freed_memory() -> None:
    """Stops glibc returning a step's scratch memory to the system, only to fault it in again.

    It affects the whole process, so only commands call it, before JAX starts its threads. They
    then share one arena, and many of them would queue for its lock.
    """
    cores = os.process_cpu_count() or 1
    if platform.libc_ver()[0] == "glibc" and cores <= MOST_CORES_FOR_ONE_ARENA:
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def has_bfloat16() -> bool:
    """Whether the hardware multiplies in bfloat16. Where it is emulated, float32 is faster."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return CPU_FEATURES.get("AVX512BF16", False)
    return "cuda" not in device.client.platform_version or float(device.compute_capability) >= 8


def choose_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise UserError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if precision == "auto":
        return "bfloat16" if has_bfloat16() else "float32"
    return precision


def announce(precision: str) -> str:
    """Logs the devices and the precision, and returns the latter with `auto` decided."""
    precision = choose_precision(precision)
    device = jax.local_devices()[0]
    log.info(
        "Devices: %d x %s on %d host(s). Precision: %s.",
        jax.device_count(),
        device.device_kind,
        jax.process_count(),
        precision,
    )
    if device.platform == "cpu" and NVIDIA_DRIVER.exists():
        log.warning(
            "This machine has an NVIDIA GPU that JAX cannot use, so the run is on the CPU. "
            "Install the package with its [cuda] extra, and leave JAX_PLATFORMS unset."
        )
    return precision


@cache
def mesh() -> Mesh:
    return jax.make_mesh((jax.device_count(),), ("batch",), axis_types=(AxisType.Auto,))


def replicated() -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec())


def replicate[Tree](tree: Tree) -> Tree:
    """Puts a copy on every device. Each host must pass the same values."""
    sharding = replicated()
    return jax.tree.map(
        lambda x: x if getattr(x, "sharding", None) == sharding else _place(x, sharding), tree
    )


def shard[Tree](tree: Tree, axis: int = 0) -> Tree:
    """Splits an axis over the devices. Each host must pass the same, whole values."""
    sharding = NamedSharding(mesh(), PartitionSpec(*[None] * axis, "batch"))
    return jax.tree.map(lambda x: _place(x, sharding), tree)


def _place(x: Any, sharding: NamedSharding) -> jax.Array:
    if jax.process_count() == 1:
        return jax.device_put(x, sharding)
    return jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__)


def stack[Tree](items: Sequence[Tree], size: int) -> Tree:
    """Stacks trees along a new first axis, repeating the last one up to `size`."""
    return jax.tree.map(
        lambda *leaves: np.stack(leaves), *items, *[items[-1]] * (size - len(items))
    )


def batch_scale() -> int:
    """A CPU is fastest on batches that fit its cache, and an accelerator on large ones."""
    return 1 if jax.default_backend() == "cpu" else 32


def map_batches[Tree](
    function: Callable[[Tree], jax.Array], items: Sequence[Tree], per_device: int, sizes: int = 1
) -> Iterator[np.ndarray]:
    """Calls `function` on sharded batches of at most `sizes` sizes, and yields by item."""
    full = per_device * jax.device_count()

    def run(start: int) -> np.ndarray:
        batch = items[start : start + full]
        size = round_up(len(batch), max(1, per_device // sizes) * jax.device_count())
        result = function(shard(stack(batch, min(size, full))))
        if jax.process_count() > 1:
            result = jax.device_put(result, replicated())
        return np.asarray(result)[: len(batch)]

    starts = range(0, len(items), full)
    workers = min(_batches_at_once(), len(starts))
    with ThreadPoolExecutor(workers or 1) as pool:
        for results in (pool.map if workers > 1 else map)(run, starts):
            yield from results


def _batches_at_once() -> int:
    """A CPU's cores share batches better than they share one batch's many small operations."""
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return 1  # Several devices must all run the same programs in the same order.
    return min(os.process_cpu_count() or 1, MOST_BATCHES_AT_ONCE)
