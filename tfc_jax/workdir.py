"""A run's folder, and the rules for which run may write to it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ml_collections import ConfigDict

from tfc_jax import devices, storage
from tfc_jax.config import flatten
from tfc_jax.errors import UserError

_LOCK = ".lock"


@dataclass(frozen=True)
class Workdir:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def scalars(self) -> Path:
        return self.path / "tensorboard"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def record_file(self) -> Path:
        return self.path / "config.json"

    def record(self) -> dict[str, Any]:
        """The run's `config`, its pinned `encoder`, and digests of its `data`."""
        return storage.read_record(self.record_file)

    def check(self, config: ConfigDict) -> dict[str, Any] | None:
        """The record of the run to resume, or None for a new one. Anything else is refused."""
        if not self.record_file.exists():
            if self.path.exists() and any(not p.name.startswith(".") for p in self.path.iterdir()):
                raise UserError(f"{self.path} holds other files; choose an empty or new --workdir")
            return None
        record = self.record()
        before = dict(flatten(record["config"]))
        now = dict(flatten(json.loads(config.to_json())))
        saved = [int(path.name) for path in self.checkpoints.glob("*") if path.name.isdigit()]
        if now["train.steps"] >= max(saved, default=0):  # The end may move, but not into the past.
            before["train.steps"] = now["train.steps"]
        before["train.max_passes"] = max(before["train.max_passes"], now["train.max_passes"])
        changes = [
            f"{key} is {now.get(key)!r}, not {before.get(key)!r}"
            for key in sorted(before | now)
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds a run with another config ({'; '.join(changes)}); "
                "choose another --workdir"
            )
        return record

    def check_data(self, digests: Mapping[str, str]) -> None:
        """Refuses data that is not what the run began with."""
        record = self.record()
        if changed := [role for role in digests if digests[role] != record["data"][role]]:
            sources = record["config"]["data"]
            raise UserError(
                f"{sources[changed[0]] or sources['train']} has changed since the run in "
                f"{self.path} began"
            )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other runs out. The system releases the lock when the process dies."""
        with contextlib.ExitStack() as held:
            if devices.is_lead():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(self.path / _LOCK, blocking=False))
                except Timeout:
                    raise UserError(f"another run is using {self.path}") from None
            yield
