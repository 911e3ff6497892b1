"""Loads a config, applies the command line's overrides, and checks the result."""

import ast
import difflib
import hashlib
import math
import re
import runpy
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tfc_jax import storage
from tfc_jax.bundle import SavedModel
from tfc_jax.configs import crossre, fewrel, fewrel_plus, gnn, proto
from tfc_jax.data.passages import OVERHEAD
from tfc_jax.data.sources import SPLITS, locate, locate_encoder
from tfc_jax.devices import TRAINING_PRECISIONS
from tfc_jax.errors import UserError
from tfc_jax.models.composition import MODES

SHIPPED = Path(__file__).parent / "configs"
KINDS = {"tfc": fewrel, "markers": fewrel_plus, "proto": proto, "gnn": gnn, "domains": crossre}


def load_config(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    """`name` is a file or a shipped config, and may end in `:variant`."""
    path, variant = _find(name)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        config = get_config(variant) if variant else get_config()
        missing = _keys(template(config.get("model", {}).get("kind"))) - _keys(config)
    except Exception as error:  # The file is the user's own code.
        cause = error if isinstance(error, ValueError) else repr(error)
        raise UserError(f"{name}: could not get a config from get_config(): {cause}") from None
    if missing:
        raise UserError(f"{path}: the config lacks {', '.join(sorted(missing))}")
    for key, text in overrides.items():
        _override(config, key, text)
    if config.init_from is not None:
        _inherit(config, overrides)
    is_for_users = config.model.kind in ("markers", "domains")
    if is_for_users and overrides.get("data.train", SPLITS[0]) not in SPLITS:
        # A benchmark says little about a user's own relations, so part of their file validates.
        for role in ("validation", "transfer", "test"):
            if config.data.get(role) in SPLITS and f"data.{role}" not in overrides:
                config.data[role] = None
        is_default = config.model.head.get("context") == template("domains").model.head.context
        if is_default and "model.head.context" not in overrides:
            config.model.head.context = 0  # Their relations may be told by words that are far off.
    _check(config)
    if config.model.kind == "gnn":
        hold_to_ways(config, config.episode.ways, overrides)
    for key, source in config.data.items():
        if source is not None:
            config.data[key] = locate(source)
    if config.init_from is None:
        config.model.encoder = locate_encoder(config.model.encoder)
    _check_delay(config)
    return config


def template(kind: str) -> ConfigDict:
    """The shipped config for a kind of model."""
    return KINDS.get(kind, fewrel).get_config()


def hold_to_ways(config: ConfigDict, ways: int, overrides: Collection[str] = ()) -> None:
    """A GNN serves one number of classes, so every episode of its run has that number."""
    is_given = config.init_from or "model.head.ways" in overrides
    if is_given and config.model.head.ways != ways:
        raise UserError(f"episode.ways must be {config.model.head.ways}, as model.head.ways is")
    config.model.head.ways = ways
    for name in ("validation", "calibration", "evaluation"):
        settings = config[name].settings
        if f"{name}.settings" in overrides and any(n != ways for n, _ in settings):
            raise UserError(f"{name}.settings: a GNN trained for {ways} classes serves no other")
        config[name].settings = tuple(dict.fromkeys((ways, shots) for _, shots in settings))


def _inherit(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Takes the encoder of the model to start from, and its head if that is of the same kind."""
    folder = storage.model_folder(config.init_from)
    if config.init_from not in storage.BUNDLED:
        config.init_from = str(folder.resolve())
    saved = SavedModel.read(folder).config
    own = ["head", "skip_top"] * (saved.kind == config.model.kind)
    for name in ["encoder", "lora_rank", "frozen_layers", *own]:
        if config.model[name] != saved[name] and any(
            k.startswith(f"model.{name}") for k in overrides
        ):
            raise UserError(
                f"model.{name} comes from init_from, so it cannot be changed; "
                "--config.init_from=None starts afresh"
            )
        config.model[name] = saved[name]
    if saved.kind == config.model.kind == "tfc":
        if config.train.head_delay and "train.head_delay" in overrides:
            raise UserError("train.head_delay must be 0, as init_from brings a trained head")
        config.train.head_delay = 0.0


def default_workdir(name: str, overrides: Mapping[str, str]) -> Path:
    """A folder under `runs/` that no other config, variant or set of overrides shares."""
    path, variant = _find(name)
    parts = [
        path.stem,
        *filter(None, [variant]),
        *(f"{k}={v}" for k, v in sorted(overrides.items())),
    ]
    exact = ",".join(parts)
    readable = re.sub(r"[^\w.,=-]", "_", exact)[:100]
    if readable != exact or path.parent != SHIPPED.resolve():
        origin = "" if path.parent == SHIPPED.resolve() else str(path)
        readable += "-" + hashlib.sha256((origin + exact).encode()).hexdigest()[:8]
    return Path("runs", readable)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _find(name: str) -> tuple[Path, str]:
    file, variant = match.groups() if (match := re.fullmatch(r"(.+):(\w+)", name)) else (name, "")
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("[a-z]*.py"))}
    path = shipped.get(file, Path(file).expanduser())
    if not path.is_file():
        raise UserError(f"the config {file} is neither a file nor one of {', '.join(shipped)}")
    return path.resolve(), variant


def _keys(config: ConfigDict) -> set[str]:
    return {key for key, _ in flatten(config.to_dict())}


def _override(config: ConfigDict, key: str, text: str) -> None:
    keys = _keys(config)
    if key == "model.kind":
        raise UserError("model.kind comes with the config: choose another --config")
    if key not in keys:
        close = difflib.get_close_matches(key, keys, n=1)
        raise UserError(
            f"the config has no {key}" + (f"; did you mean {close[0]}?" if close else "")
        )
    section, _, field = key.rpartition(".")
    parent = config[section] if section else config
    kind = parent.get_type(field)
    text = text.capitalize() if kind is bool else text
    try:
        parent[field] = text if kind is str and text != "None" else ast.literal_eval(text)
    except SyntaxError, TypeError, ValueError:
        raise UserError(
            f"--config.{key}={text}: expected a value of type {kind.__name__}"
        ) from None


Rule = tuple[Callable[[Any], bool], str]


def _at_least(least: int) -> Rule:
    return lambda value: least <= value < math.inf, f"at least {least}"


def _one_of(*choices: str) -> Rule:
    return choices.__contains__, f"one of {', '.join(choices)}"


def _settings(ways: int, shots: int) -> Rule:
    def valid(pair: Any) -> bool:
        is_pair = isinstance(pair, tuple | list) and list(map(type, pair)) == [int, int]
        return is_pair and pair[0] >= ways and pair[1] >= shots

    return (
        lambda value: bool(value) and all(map(valid, value)),
        f"(ways, shots) pairs of at least ({ways}, {shots}), such as ((5, 1),)",
    )


_FRACTION: Rule = (lambda value: 0 <= value < 1, "at least 0 and below 1")
_POSITIVE: Rule = (lambda value: 0 < value < math.inf, "above 0")
_OPTIONAL = ("init_from", "data.validation", "data.transfer", "data.test", "data.descriptions")
# By a field's name or its last part. Any other number must be positive.
_RULES: dict[str, Rule] = {
    "composition": _one_of(*MODES),
    "precision": _one_of(*TRAINING_PRECISIONS),
    "kind": _one_of(*KINDS),
    "domain": _one_of("none", "embedding", "marker"),
    "types": _one_of("none", "fine", "coarse"),
    "metric": _one_of("macro_f1", "micro_f1", "loss"),
    "saved_as": _one_of("float32", "float16"),
    "settings": _settings(2, 1),
    "calibration.settings": _settings(1, 0),
    "none_rates": (
        lambda rates: all(isinstance(rate, float) and 0 < rate < 1 for rate in rates),
        "shares between 0 and 1, such as (0.5,)",
    ),
    **dict.fromkeys(["ways", "max_ways"], _at_least(2)),
    **dict.fromkeys(
        [
            "negatives",
            "skip_top",
            "frozen_layers",
            "patience",
            "context",
            "min_steps",
            "balance",
            "final_rate",
            "doubt",
            "text_weight",
        ],
        _at_least(0),
    ),
    "max_length": _at_least(8),
    **dict.fromkeys(["dropout", "warmup", "hide", "head_delay"], _FRACTION),
    **dict.fromkeys(
        ["seed", "lora_rank", "weight_decay", "embedder_rate", "head_rate", "marker_weight"],
        _at_least(0),
    ),
}


def _check(config: ConfigDict) -> None:
    for key, value in flatten(config.to_dict()):
        if value is None and key not in _OPTIONAL:
            raise UserError(f"{key} cannot be None")
        default = _POSITIVE if type(value) in (int, float) else None
        if key in ("model.head.filters", "model.head.task_size") and config.model.kind != "tfc":
            default = _at_least(0)
        rule = _RULES.get(key) or _RULES.get(key.rpartition(".")[2], default)
        if rule and not rule[0](value):
            raise UserError(f"{key} is {value!r}, but must be {rule[1]}")
    if config.model.kind == "markers" and config.episode.shots < 2:
        raise UserError("episode.shots must be at least 2, for sentences to support one another")
    if config.model.kind == "domains" and config.model.max_length < OVERHEAD + 8:
        raise UserError(f"model.max_length must be at least {OVERHEAD + 8}, to leave room for text")
    if config.train.accumulate > config.train.batch_size:
        raise UserError("train.accumulate splits a batch, so it cannot exceed train.batch_size")


def _check_delay(config: ConfigDict) -> None:
    train, is_word_vectors = config.train, Path(config.model.encoder).is_file()
    if train.get("head_delay") and (is_word_vectors or not train.marker_weight):
        raise UserError(
            "with word vectors or train.marker_weight=0, nothing trains while the head waits, "
            "so set train.head_delay=0, and train.head_rate to about 4e-4"
        )
