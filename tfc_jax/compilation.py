"""How XLA compiles: its options for this CPU, and the cache of compiled programs."""

import contextlib
import os
import re
import warnings
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import platformdirs

from tfc_jax.devices import CPU_FEATURES

EIGEN_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
DAMAGED_ENTRY = re.compile(r"Error \w+ persistent compilation cache entry for '(\w+)'")


@cache
def float32_options() -> dict[str, str]:
    """For `jax.jit`. With AVX2 alone, Eigen multiplies float32 faster than XLA's default does."""
    if CPU_FEATURES.get("AVX2") and not CPU_FEATURES.get("AVX512F"):
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # A later XLA may drop the option.
            jax.jit(lambda: 0, compiler_options=EIGEN_PRODUCTS).lower().compile()
            return EIGEN_PRODUCTS
    return {}


@cache
def compiled(function: Callable, float32: bool = True, static: tuple[str, ...] = ()) -> Callable:
    """`jax.jit` with those options. As a decorator it would start JAX's backend on import."""
    options = float32_options() if float32 else {}
    return jax.jit(function, static_argnames=static, compiler_options=options)


def cache_on_disk() -> None:
    """Keeps compiled programs, so that a command's second run starts quickly."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Compiled code suits one kind of CPU, and a home folder may be shared by several.
        cpu = zlib.crc32(repr(CPU_FEATURES).encode())
        folder = platformdirs.user_cache_path("tfc_jax") / f"compiled-{cpu:08x}"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        _drop_damaged_entries(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _drop_damaged_entries(folder: Path) -> None:
    """A kill or a full disk may cut one short. JAX would warn of it forever, not replace it."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (damaged := DAMAGED_ENTRY.match(str(message))):
            return show(message, *details, **named)
        with contextlib.suppress(OSError):
            for path in folder.glob(f"{damaged[1]}-*"):
                path.unlink()

    warnings.showwarning = drop_or_show
