from pathlib import Path

import pytest

from tests.tiny import ROOT
from tfc_jax.config import default_workdir, load_config
from tfc_jax.errors import UserError
from tfc_jax.main import main, parse


def test_variants_and_overrides():
    options, overrides = parse(
        [
            "--config=fewrel2:gate",
            "--config.train.steps",
            "7",
            "--config.train.head_rate=1",
            "--config.evaluation.settings=((3,2),)",
        ]
    )
    config = load_config(options.config, overrides)
    assert (config.model.head.composition, config.data.test) == ("gate", "val_pubmed")
    assert (config.train.steps, config.train.head_rate, config.evaluation.settings) == (
        7,
        1.0,
        ((3, 2),),
    )


def test_a_mistyped_variant_is_named_as_typed():
    with pytest.raises(UserError, match=r"^crossre:basline: .*\): the variant must be one of base"):
        load_config("crossre:basline", {})


def test_a_shipped_config_is_the_same_by_name_and_by_path():
    path = str(ROOT / "configs" / "fewrel.py")
    assert load_config(path, {}) == load_config("fewrel", {})
    assert default_workdir(path, {}) == default_workdir("fewrel", {}) == Path("runs/fewrel")


def test_different_commands_get_different_workdirs(tmp_path):
    (tmp_path / "fewrel.py").touch()
    commands = [
        ("fewrel", {}),
        ("fewrel:gate", {}),
        (str(tmp_path / "fewrel.py"), {}),
        *(("fewrel", {"data.train": name}) for name in ["a/b", "a_b", "a b", "x" * 300, "x" * 301]),
    ]
    workdirs = {default_workdir(*command) for command in commands}
    assert len(workdirs) == len(commands)
    assert all(path.parent == Path("runs") and len(path.name) < 120 for path in workdirs)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config=nothing", "neither a file nor one of crossre, demo, fewrel"),
        ("--config=demo:gates", "must be one of none, concat, gate, combine"),
        ("--config.train.step=5", "did you mean train.steps"),
        ("--config.train.steps=many", "expected a value of type int"),
        ("--config.train.steps=0.5", "expected a value of type int"),
        ("--config.train.batch_size=0", "must be above 0"),
        ("--config.train.warmup=1", "below 1"),
        ("--config.train.steps=None", "cannot be None"),
        ("--config.train.accumulate=2", "cannot exceed train.batch_size"),
        ("--config.train.marker_weight=0", "set train.head_delay=0"),
        (f"--config.model.encoder={__file__}", "with word vectors .* set train.head_delay=0"),
        ("--config.episode.ways=1", "at least 2"),
        ("--config.evaluation.settings=(5,1)", r"\(ways, shots\) pairs"),
        ("--config.data.train=absent.json", "absent.json is neither a file nor one of the splits"),
    ],
)
def test_mistakes_end_in_one_message(tmp_path, argument, message):
    with pytest.raises(SystemExit, match=f"^tfc: .*{message}"):
        main(["--config=demo", argument, f"--workdir={tmp_path / 'run'}"])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def get_config(:", "SyntaxError"),
        ("config = 1", "get_config"),
        (
            "import ml_collections\nget_config = ml_collections.ConfigDict",
            "lacks calibration.queries",
        ),
    ],
)
def test_a_broken_config_file_is_named(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(SystemExit, match=f"mine.py: .*{message}"):
        main([f"--config={tmp_path / 'mine.py'}"])


def test_the_test_split_can_be_switched_off():
    assert load_config("fewrel2", {"data.test": "None"}).data.test is None


def test_a_tilde_means_home():
    assert parse(["eval", "--workdir=~/run"])[0].workdir == Path.home() / "run"
