"""`plot`, `submit` and the grid."""

import json
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from tests.tiny import ROOT, data_folder
from tfc_jax.config import default_workdir, load_config
from tfc_jax.inference.marker_matcher import MarkerMatcher
from tfc_jax.main import main
from tfc_jax.reports import plots

SENTENCES = {
    "founder": ["Ada founded Brightwell .", "Jon started Norvik ."],
    "birth": ["Mira was born in Lyon .", "Tom was born in Oslo ."],
    "height": ["Everest rises 8849 metres high .", "Etna rises 3357 metres high ."],
}


def instance(relation, number):
    words = SENTENCES[relation][number].split()
    return {"tokens": words, "h": ["", "", [[0]]], "t": ["", "", [[len(words) - 2]]]}


def write_episodes(path, queries):
    classes = [[instance("founder", 0)], [instance("birth", 0)]]
    path.write_text(
        json.dumps([{"meta_train": classes, "meta_test": instance(q, 1)} for q in queries])
    )
    return str(path)


def answers_in(path):
    with zipfile.ZipFile(path) as archive:
        return {name: json.loads(archive.read(name)) for name in archive.namelist()}


def test_plot_sets_runs_side_by_side(finished_run, marker_run, domain_run, tmp_path, capsys):
    runs = [f"--workdir={run}" for run in (finished_run, marker_run, domain_run)]
    main(["plot", *runs, f"--output={tmp_path}"])
    images = {Path(line).stem: imread(line) for line in capsys.readouterr().out.splitlines()}
    panels = {name: round(image.shape[1] / 704) for name, image in images.items()}
    assert panels == {"tsne": 2, "confusion": 3, "domains": 1, "relations": 1, "curves": 2}
    assert all(np.ptp(image[..., :3], axis=-1).max() > 0.1 for image in images.values())


def test_a_confusion_matrix_has_a_row_for_each_true_label():
    axis = Figure().add_subplot()
    plots.confusion(axis, plots.Answers(list("aaaab"), list("aaabb")))
    assert axis.images[0].get_array().tolist() == [[75, 25], [0, 100]]


def test_submit_encodes_each_sentence_once_and_abstains_when_told(tmp_path, monkeypatch):
    counts, encode = [], MarkerMatcher.encode
    monkeypatch.setattr(
        MarkerMatcher, "encode", lambda m, s, *rest: counts.append(len(s)) or encode(m, s, *rest)
    )
    closed = write_episodes(tmp_path / "test_wiki_input-2-1.json", ["birth", "founder", "birth"])
    mixed = write_episodes(tmp_path / "test-2-1-0.5.json", ["birth", "height"])
    main(["submit", "--model=small", closed, mixed, f"--output={tmp_path / 'a.zip'}"])
    assert answers_in(tmp_path / "a.zip") == {
        "pred-2-1.json": [1, 0, 1],
        "pred-2-1-0.5.json": [1, -1],
    }
    assert sum(counts) == 5


@pytest.mark.parametrize(
    "command",
    [
        "submit {sheet} --model={run} --output={folder}/a.zip",
        "eval --workdir={run}",
        "eval --model={run} --data=demo_val",
        "eval --model={run} --examples={examples}",
        "predict {examples} --model={run} --examples={examples}",
    ],
)
def test_every_command_heeds_the_context(command, marker_run, tmp_path, monkeypatch):
    def stop(matcher, sentences, *_):
        raise SystemExit(max(np.abs(s[1:-1, 2:]).min(axis=1).max() for s in sentences))

    monkeypatch.setattr(MarkerMatcher, "encode", stop)
    monkeypatch.setitem(SENTENCES, "birth", ["Ada left Accra in the last week of May ."] * 2)
    names = {"run": marker_run, "folder": tmp_path, "examples": ROOT / "tfc_jax/data/demo_val.tsv"}
    names["sheet"] = write_episodes(tmp_path / "test-2-1.json", ["birth"])

    def farthest(*options):
        with pytest.raises(SystemExit) as stopped:
            main([*(part.format(**names) for part in command.split()), *options])
        return stopped.value.code

    assert farthest("--context=1") <= 2 < farthest()


def test_submit_on_the_sample(tmp_path):
    samples = data_folder("samples")
    inputs = str(samples / "leaderboard-input-5-1.json")
    main(["submit", "--model=small", inputs, f"--output={tmp_path / 'a.zip'}"])
    right = json.loads((samples / "leaderboard-answers-5-1.json").read_bytes())
    assert np.mean(np.equal(answers_in(tmp_path / "a.zip")["pred-5-1.json"], right)) > 0.7


def test_submit_refuses_unclear_inputs(finished_run, tmp_path):
    first, second = (write_episodes(tmp_path / f"{name}.json", ["birth"]) for name in "ab")
    with pytest.raises(SystemExit, match=r"both be answered in pred-2-1\.json"):
        main(["submit", f"--workdir={finished_run}", first, second])
    Path(second).write_text('[{"meta_train": [[]]}]')
    with pytest.raises(SystemExit, match=r'b\.json: record 1: expected "meta_train"'):
        main(["submit", f"--workdir={finished_run}", second])
    assert not (finished_run / "submission.zip").exists()


def test_every_run_of_the_grid_has_a_valid_config_and_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("glove").touch()
    grid = runpy.run_path(str(ROOT / "scripts" / "grid.py"))
    runs = [(r.config, o) for table in grid["TABLES"].values() for r in table.rows for o in r.runs]
    assert len({repr(load_config(*run)) for run in runs}) == len(runs)
    assert len({default_workdir(*run) for run in runs}) == len(runs)
    assert grid["cell"]([{"value": value} for value in (1, 2, 3)]) == "2.0 ± 2.5 (3)"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can share out its cores")
def test_the_grid_trains_a_shared_run_once_on_its_share_of_the_cores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = runpy.run_path(str(ROOT / "scripts" / "grid.py"))
    started, cores = [], os.sched_getaffinity(0)

    def run(command, stdout):
        started.append((command[3:], len(os.sched_getaffinity(0))))
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", run)
    rows = [grid["Row"](name, "demo", [{}, {"seed": "1"}]) for name in "ab"]
    grid["train"](rows, len(cores))
    assert sorted(started) == [(["--config=demo"], 1), (["--config=demo", "--config.seed=1"], 1)]
    assert os.sched_getaffinity(0) == cores
