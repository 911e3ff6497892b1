"""How every benchmark times its work, and prints the times."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave GPU memory for PyTorch.

import jax
import numpy as np
import torch

from tfc_jax import devices

CONTEXT = 5  # for the timings that read only the tokens near the entities
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # To ask JAX would start its threads.


def start_as_tfc_does() -> None:
    """Both sides keep freed memory. Once JAX has started its threads, only PyTorch would."""
    devices.keep_freed_memory()
    if (jax.default_backend() == "gpu") != (DEVICE == "cuda"):
        raise SystemExit("Only one side sees a GPU: install [cuda], or set CUDA_VISIBLE_DEVICES=''")


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.02)  # Both libraries' threads spin for a while after their work.
    start = time.perf_counter()
    jax.block_until_ready(work())
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def warm_seconds(work: Callable[[], object]) -> float:
    seconds(work)
    return seconds(work)


def in_turns(
    works: Mapping[str, Callable[[int], object]],
    rounds: int,
    warm_ups: int = 1,
    reset: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Each one's median seconds. Taking turns evens out a machine's drift.

    Each is given the round's number. `reset` comes before each, and is not timed.
    """

    def turn(work: Callable[[int], object], number: int) -> float:
        reset()
        return seconds(partial(work, number))

    times = [[turn(work, n) for work in works.values()] for n in range(warm_ups + rounds)]
    return dict(zip(works, np.median(times[warm_ups:], axis=0), strict=True))


def report(title: str, times: Mapping[str, float], notes: Mapping[str, str] | None = None) -> None:
    print(f"\n{title:<42}seconds  times ours")
    for name, value in times.items():
        note = notes[name] if notes else ""
        print(f"  {name:<38}{value:9.4f}{value / times['tfc_jax']:12.2f}{note}", flush=True)
