"""`tfc predict`, and `tfc eval` on a user's examples."""

import csv
import io
import json
import subprocess
import sys

import pytest

from tests.test_classifier import EXAMPLES, FOUNDED, QUERIES, STRANGERS, TRUTH
from tfc_jax import RelationClassifier
from tfc_jax.commands import predict
from tfc_jax.data.relations import Description
from tfc_jax.main import main
from tfc_jax.reports.labels import label_report


def write(path, examples):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("Text", "Label"), *((e.tagged(), e.label) for e in examples)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(RelationClassifier, "load", lambda *_, **__: small)
    monkeypatch.setattr(small, "_fitted", None)
    write(tmp_path / "examples.csv", EXAMPLES)
    write(tmp_path / "input.csv", QUERIES + STRANGERS)
    return tmp_path


def run(capsys, *arguments):
    main(["predict", "--examples=examples.csv", *arguments])
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_one_record_for_each_in_order_with_its_own_fields(small, capsys, monkeypatch):
    monkeypatch.setattr(predict, "CHUNK", 7)
    records = run(capsys, "input.csv")
    answers = small.fit(EXAMPLES).answers(QUERIES + STRANGERS)
    assert records == [
        {
            "Text": e.tagged(),
            "Label": e.label,
            "predicted": label,
            "score": pytest.approx(score, abs=1e-3),
        }
        for e, (label, score) in zip(QUERIES + STRANGERS, answers, strict=True)
    ]


def test_output_as_input_loses_no_field(capsys, folder):
    assert run(capsys, "input.csv", "--output=out.csv") == []
    assert ',"no_relation",0.' in (folder / "out.csv").read_text("utf-8")
    last = run(capsys, "out.csv", "--no-abstain", "--nearest=2")[-1]
    assert last["previous_predicted"] == "no_relation" != last["predicted"]
    assert "previous_score" in last
    assert len(last["nearest"]) == 2


def test_standard_input_and_descriptions_alone(capsys, monkeypatch, folder):
    (folder / "names.csv").write_text("label,description\nA,founder of the company\nB,a river")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FOUNDED.encode())))
    main(["predict", "-", "--descriptions=names.csv", "--no-abstain"])
    assert json.loads(capsys.readouterr().out)["predicted"] == "A"


def test_descriptions_add_to_a_saved_classifier(small, capsys, folder):
    small.fit(EXAMPLES, descriptions={"wed": {"symmetric": True}})
    (folder / "more.csv").write_text("label,description\nWed,married")
    main(["predict", "input.csv", "--descriptions=more.csv", f"--model={folder}"])
    assert len(small.classes_) == 5
    assert small.support.relations["wed"] == Description("Wed", "married", symmetric=True)


def test_empty_input_gives_empty_output(capsys, folder):
    (folder / "empty.txt").touch()
    assert run(capsys, "empty.txt") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["input.csv", "--output=./input.csv"], "is an input"),
        (["input.csv", "--output=link.csv"], "is an input"),
        (["input.csv", "--output=out.xlsx"], "must end in"),
        (["input.csv", "--output=no/out.csv"], "does not exist"),
        (["absent.csv"], "No such file.*absent.csv"),
        (["late.txt"], r"late\.txt: line 601: the tag <e2> is missing"),
        (["long.txt"], r"long\.txt: line 601: the entities"),
    ],
)
def test_a_mistake_writes_nothing(capsys, folder, arguments, message):
    (folder / "link.csv").symlink_to("examples.csv")
    (folder / "late.txt").write_text(f"{FOUNDED}\n" * 600 + "<e1>Al</e1>")
    (folder / "long.txt").write_text(f"{FOUNDED}\n" * 600 + f"<e1>{'a ' * 200}</e1><e2>b</e2>")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(SystemExit, match=f"^tfc: .*{message}"):
        run(capsys, *arguments)
    assert capsys.readouterr().out == ""
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_command_starts_without_the_training_stack(folder):
    code = (
        "import sys; from tfc_jax.main import main; main(sys.argv[1:]); "
        "assert not {'transformers', 'orbax', 'scipy.optimize'} & sys.modules.keys()"
    )
    (folder / "one.txt").write_text(FOUNDED)
    arguments = ["predict", "one.txt", "--examples=examples.csv", "--model=small"]
    printed = subprocess.check_output([sys.executable, "-c", code, *arguments])
    assert json.loads(printed)["predicted"] == "founded"


def test_eval_on_a_held_out_file(small, capsys, folder):
    write(folder / "held.csv", QUERIES)
    main(["eval", "--examples=examples.csv", "--data=held.csv"])
    hits = sum(a == b for a, b in zip(small.predict(QUERIES), TRUTH, strict=True))
    assert f"({hits} of 20;" in capsys.readouterr().out.splitlines()[0]


def test_cross_validation_never_tests_a_sentence_on_its_own_copy(
    capsys, folder, small, monkeypatch
):
    write(folder / "examples.csv", EXAMPLES * 2 + STRANGERS[:1])
    tested, real = [], small.predict

    def spy(examples, abstain):
        assert not {e.text for e in examples} & {e.text for e in small.support.examples}
        tested.extend(examples * abstain)
        return real(examples, abstain=abstain)

    monkeypatch.setattr(small, "predict", spy)
    main(["eval", "--examples=examples.csv"])
    assert sorted(e.text for e in tested) == sorted(e.text for e in EXAMPLES * 2)
    assert "of 40;" in capsys.readouterr().out


def test_the_report():
    report = label_report([*"aab", None], [*"abb", "b"], [*"abb", "b"])
    assert [" ".join(line.split()) for line in report.splitlines()] == [
        "accuracy 50.0 (2 of 4; 95% interval 15.0 to 85.0)",
        "accuracy without abstaining 66.7 (2 of 3; 95% interval 20.8 to 93.9)",
        "",
        "relation precision recall f1 count",
        "a 100.0 50.0 66.7 2",
        "b 33.3 100.0 50.0 1",
        "no_relation - 0.0 0.0 1",
        "",
        "relation mistaken for times",
        "a b 1",
        "no_relation b 1",
    ]
