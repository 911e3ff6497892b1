"""RelationClassifier, with the bundled small model."""

import json

import jax
import numpy as np
import pytest

from tfc_jax import Entity, RelationClassifier, UserError
from tfc_jax.data.records import to_example
from tfc_jax.data.sources import load_examples
from tfc_jax.inference.encoding import encode_rows
from tfc_jax.storage import BUNDLED

DEMO = load_examples("demo_train")
RELATIONS = ["born in", "flows through", "founded", "plays instrument"]
EXAMPLES = [e for n, e in enumerate(DEMO) if e.label in RELATIONS and n % 15 < 5]
QUERIES = [e for n, e in enumerate(DEMO) if e.label in RELATIONS and n % 15 >= 10]
STRANGERS = [e for n, e in enumerate(DEMO) if e.label in ("causes", "made of") and n % 15 < 10]
TRUTH = [query.label for query in QUERIES]
FOUNDED = "<e1>Ada Osei</e1> founded <e2>Brightwell</e2> in 2009."


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def share(answers, truth):
    return np.mean([answer == label for answer, label in zip(answers, truth, strict=True)])


@pytest.fixture
def fitted(small):
    return small.fit(EXAMPLES)


def test_it_labels_new_sentences_and_abstains_on_other_relations(fitted):
    assert fitted.classes_ == RELATIONS
    assert share(fitted.predict(QUERIES), TRUTH) >= 0.85
    assert fitted.predict(STRANGERS).count(None) >= 14
    assert None not in fitted.predict(STRANGERS, abstain=False)


def test_answers_follow_the_probabilities(fitted):
    sentences = QUERIES + STRANGERS
    rows = fitted.predict_proba(sentences)
    close(fitted.predict_proba(sentences, abstain=False), rows / rows.sum(axis=1, keepdims=True))
    full = np.c_[rows, 1 - rows.sum(axis=1)]
    labels, scores = zip(*fitted.answers(sentences), strict=True)
    assert list(labels) == [[*RELATIONS, None][way] for way in full.argmax(axis=1)]
    close(scores, full.max(axis=1))
    for threshold in (0.01, 0.8):
        named = [label is not None for label in fitted.predict(sentences, threshold=threshold)]
        assert named == (rows.max(axis=1) >= threshold).tolist()


def test_an_answer_depends_on_its_sentence_and_the_examples_alone(fitted):
    together = fitted.predict_proba(QUERIES + STRANGERS)
    fitted.fit(EXAMPLES[::-1]).predict([])
    close(fitted.predict_proba(QUERIES[3:4]), together[3:4])


def test_direction_matters_unless_a_relation_is_symmetric(small):
    def chance(symmetric):
        small.fit(EXAMPLES, descriptions={"founded": {"symmetric": symmetric}})
        return small.predict_proba([FOUNDED, to_example(FOUNDED).swapped()])[:, 2]

    forward, backward = chance(False)
    assert backward < 0.5 < forward
    assert chance(True).min() > 0.5


def test_names_alone_and_classes_of_every_kind(small):
    assert share(small.fit(descriptions=RELATIONS).predict(QUERIES, abstain=False), TRUTH) >= 0.85
    small.fit(EXAMPLES[:6], descriptions={RELATIONS[1]: "a river passes", RELATIONS[3]: None})
    assert share(small.predict(QUERIES, abstain=False), TRUTH) >= 0.8


def test_a_single_class(small):
    small.fit(EXAMPLES[:5])
    assert small.predict(QUERIES[:5]).count("born in") >= 4
    assert small.predict(STRANGERS).count(None) >= 14


def test_negatives_teach_it_what_to_leave_out(small):
    died = [example for example in DEMO if example.label == "died in"]
    before = small.fit(EXAMPLES).predict_proba(died[5:])[:, 0].mean()
    small.fit(EXAMPLES + died[:5], [e.label for e in EXAMPLES] + [None] * 5)
    assert small.classes_ == RELATIONS
    assert small.predict_proba(died[5:])[:, 0].mean() < 0.7 * before
    assert small.predict(QUERIES[:5]).count("born in") >= 4
    close(small.predict_proba(died, abstain=False).sum(axis=1), 1)


def test_a_saved_classifier_keeps_its_examples_and_numeric_labels(small, tmp_path):
    numbers = np.array([10 * RELATIONS.index(example.label) for example in EXAMPLES])
    about = {0: {"description": "place of birth", "tail_type": "LOC"}, "wed": {"symmetric": True}}
    small.fit([*EXAMPLES, STRANGERS[0]], [*numbers, None], about)
    for _ in range(2):
        small.save(tmp_path)
    loaded = RelationClassifier.load(tmp_path, precision="float32")
    assert loaded.classes_ == [0, 10, 20, 30, "wed"]
    assert loaded.support.relations == small.support.relations
    close(loaded.predict_proba(QUERIES), small.predict_proba(QUERIES))
    assert type(loaded.predict(QUERIES, abstain=False)[0]) is int

    record = json.loads((path := tmp_path / "classifier.json").read_text())
    path.write_text(json.dumps(record | {"format": record["format"] + 1}))
    with pytest.raises(UserError, match="upgrade"):
        RelationClassifier.load(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match=r"already holds 'model\.safetensors'"):
        small.save(tmp_path)


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("model/model.json", ".", "already holds 'model'"),
        ("checkpoints/1/state", ".", "already holds 'checkpoints'"),
        ("classifier.json", ".", "not written by tfc"),
        ("notes.txt", "notes.txt", "is a file"),
    ],
)
def test_save_hides_and_replaces_nothing_else(fitted, tmp_path, file, target, message):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("{}")
    with pytest.raises(UserError, match=message):
        fitted.save(tmp_path / target)
    assert [p.read_text() for p in tmp_path.rglob("*") if p.is_file()] == ["{}"]


@pytest.mark.parametrize("name", ["no_relation", "No Relation", "NA"])
def test_a_files_names_for_no_relation_mean_the_same_in_python(small, name):
    labels = [example.label for example in EXAMPLES]
    expected = small.fit(EXAMPLES + STRANGERS[:2], [*labels, None, None]).predict_proba(QUERIES)
    small.fit(EXAMPLES + STRANGERS[:2], [*labels, name, name])
    assert small.classes_ == RELATIONS
    close(small.predict_proba(QUERIES), expected)


def test_nearest_examples(fitted):
    [(first, second)] = fitted.nearest([EXAMPLES[7]], 2)
    assert (first.text, first.label) == (EXAMPLES[7].tagged(), EXAMPLES[7].label)
    assert second.similarity < first.similarity == pytest.approx(1, abs=1e-4)


def test_extract(fitted):
    text = "Ada Osei, who was born in Accra, founded Brightwell."
    found = fitted.extract(text, ["Brightwell", (0, 8), "Accra"])
    ada = Entity("Ada Osei", 0, 8)
    assert [relation[:3] for relation in found] == [
        (ada, Entity("Accra", 26, 31), "born in"),
        (ada, Entity("Brightwell", 41, 51), "founded"),
    ]
    assert fitted.extract(text, ["Accra"]) == fitted.extract("", []) == []


def test_extract_honours_types_and_reports_a_symmetric_relation_once(small):
    married = [example for example in DEMO if example.label == "married to"][:5]
    about = {"symmetric": True, "head_type": "person", "tail_type": ["person"]}
    small.fit(married, descriptions={"married to": about})
    text = "Jon Aas married Mira Shah in 1999."
    [found] = small.extract(text, [("Mira Shah", "PERSON"), ("Jon Aas", "PERSON")])
    assert (found.head.text, found.tail.text) == ("Jon Aas", "Mira Shah")
    assert small.extract(text, [("Mira Shah", "PERSON"), ("Jon Aas", "SHIP")], threshold=0) == []


@pytest.mark.parametrize(
    "sentence",
    [
        "<e1>José 🎉</e1> [SEP] @ founded # [MASK] <e2>北京</e2>",
        "<e1>\u200b</e1> <e2>\ufffd</e2>",
        "<e1>Bank of <e2>Peru</e2></e1>",
        pytest.param("<e1>Al</e1> " + "and so on " * 5000 + "<e2>Bo</e2>", id="far apart"),
    ],
)
def test_awkward_sentences_get_probabilities(fitted, sentence):
    close(fitted.predict_proba([sentence], abstain=False).sum(), 1)


def test_empty_input(fitted):
    assert fitted.predict([]) == fitted.nearest([]) == []
    assert fitted.predict_proba([]).shape == (0, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.predict(FOUNDED), "sentences must be a list, not a str"),
        (lambda c: c.predict([FOUNDED, "Al met Bo"]), r"sentences\[1\]: the tag <e1> is missing"),
        (lambda c: c.predict([FOUNDED], threshold=80), "from 0 to 1"),
        (lambda c: c.predict([FOUNDED], threshold=0.5, abstain=False), "cannot be turned off"),
        (lambda c: c.predict([f"<e1>{'a ' * 200}</e1><e2>b</e2>"]), "leaves room for 128"),
        (lambda c: c.fit([FOUNDED], "a"), "labels must be a list"),
        (lambda c: c.fit([FOUNDED], ["a", "b"]), "1 examples but 2 labels"),
        (lambda c: c.fit([FOUNDED]), r"examples\[0\]: it has no label"),
        (lambda c: c.fit([FOUNDED], [float("nan")]), r"labels\[0\]: the label is blank"),
        (lambda c: c.fit([FOUNDED], [None]), "no relation to learn"),
        (lambda c: c.fit(descriptions=["P19"]), "'P19' has no examples, and no description"),
        (lambda c: c.fit(descriptions={"a": {"symetric": 1}}), "'symetric' is not one of"),
        (lambda c: c.extract("Al met Bo", "Al"), "entities must be a list"),
        (lambda c: c.save("small"), "means the bundled model"),
        (lambda c: c.load("large"), "neither a folder nor one of base, small"),
    ],
)
def test_mistakes_are_named_and_change_nothing(fitted, call, message):
    with pytest.raises(UserError, match=message):
        call(fitted)
    assert fitted.classes_ == RELATIONS


def test_the_papers_model_serves_too(finished_run):
    classifier = RelationClassifier.load(finished_run)
    with pytest.raises(UserError, match="call fit first"):
        classifier.predict([FOUNDED])
    with pytest.raises(UserError, match="reads no descriptions"):
        classifier.fit(descriptions=RELATIONS)
    rows = classifier.fit(EXAMPLES[2:]).predict_proba(QUERIES[:4])
    assert rows.shape == (4, 4)
    assert ((rows.sum(axis=1) > 0.1) & (rows.sum(axis=1) < 0.99)).all()
    assert classifier.nearest(EXAMPLES[2:3], 1)[0][0].text == EXAMPLES[2].tagged()


def test_any_input_is_encoded_in_one_of_few_shapes():
    shapes, rng = set(), np.random.default_rng(0)

    def encode(rows):
        shapes.add(rows.ids.shape)
        return rows.ids

    for count in rng.geometric(0.1, 300):
        sentences = [np.ones((n, 4), int) for n in rng.integers(4, rng.integers(5, 130), count)]
        assert sorted(n for n, *_ in encode_rows(encode, sentences, "")) == list(range(count))
    assert len(shapes) < 50
    assert all(rows <= 8 and width % 8 == 0 for rows, width in shapes)


@pytest.mark.parametrize("length", [33, 43, 65, 97])
def test_sentences_of_one_length_fill_their_rows(length):
    outputs = encode_rows(lambda rows: rows.sentence, [np.ones((length, 4), int)] * 90, "")
    assert np.mean([row >= 0 for _, row, _ in outputs]) > 0.8


def test_a_new_number_of_classes_compiles_nothing(fitted, caplog):
    fitted.predict(QUERIES[:1])
    with jax.log_compiles():
        for classes in range(1, 20):
            fitted.fit(EXAMPLES, np.arange(len(EXAMPLES)) % classes).predict(QUERIES[:1])
    assert not [message for message in caplog.messages if "Compiling" in message]


def test_the_bundled_models_are_small_and_pinned():
    files = [path for folder in BUNDLED.values() for path in folder.iterdir()]
    assert sum(path.stat().st_size for path in files) < 15e6
    for folder in BUNDLED.values():
        assert len(json.loads((folder / "model.json").read_text())["encoder"]["revision"]) == 40


def test_int8_is_close_to_float32_and_saves_the_exact_model(fitted, tmp_path):
    fitted.save(tmp_path / "exact")
    rounded = RelationClassifier.load(tmp_path / "exact", precision="int8")
    error = np.abs(rounded.predict_proba(QUERIES[:8]) - fitted.predict_proba(QUERIES[:8]))
    assert 1e-5 < error.max() < 0.1
    rounded.save(tmp_path / "again")
    exact, again = (tmp_path / name / "model.safetensors" for name in ("exact", "again"))
    assert exact.read_bytes() == again.read_bytes()


def test_far_words_count_unless_a_context_is_asked_for(fitted, tmp_path):
    start = "<e1>Ada</e1> and <e2>Jon</e2>, as we all read last year,"
    sentences = [f"{start} founded a firm.", f"{start} play the violin."]
    assert np.ptp(fitted.predict_proba(sentences), axis=0).max() > 1e-3
    fitted.save(tmp_path)
    near = RelationClassifier.load(tmp_path, precision="float32", context=5)
    close(*near.predict_proba(sentences))
    assert share(near.predict(QUERIES), TRUTH) >= 0.85
    near.save(tmp_path)
    again = RelationClassifier.load(tmp_path, precision="float32")
    close(again.predict_proba(sentences), fitted.predict_proba(sentences))


@pytest.mark.parametrize("context", [-1, 2.5, "5", True, None])
def test_a_context_is_a_whole_number(small, context):
    with pytest.raises(UserError, match="a number of tokens"):
        small.bundle.use_context(context)


def test_the_papers_model_predicts_in_int8(finished_run):
    exact, rounded = (
        RelationClassifier.load(finished_run, precision=precision)
        .fit(EXAMPLES)
        .predict_proba(QUERIES[:4])
        for precision in ("float32", "int8")
    )
    assert 0 < np.abs(exact - rounded).max() < 0.1
