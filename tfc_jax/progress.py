"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from tfc_jax import devices


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """It needs a title and the first host. A log file gets a line now and then."""
    interval = 0.1 if sys.stderr.isatty() else 30
    silent = not title or not devices.is_lead()
    options |= {"mininterval": interval, "maxinterval": 60, "disable": silent}
    return tqdm(items, title, **options)
