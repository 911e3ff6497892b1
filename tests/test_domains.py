"""The multi-domain task: its data, tokens, model, loss, scorer and commands."""

import csv
import json
from dataclasses import replace
from itertools import permutations

import jax
import numpy as np
import pytest
from flax import nnx

from tests import equations, tiny
from tests.test_model import close, randomised
from tfc_jax import RelationClassifier, UserError
from tfc_jax.config import load_config
from tfc_jax.configs.crossre import SETUPS
from tfc_jax.data.crossre import COARSE_TYPES
from tfc_jax.data.example import Example
from tfc_jax.data.pairset import Inventory, PairSet, type_words
from tfc_jax.data.passages import PassageTokenizer
from tfc_jax.experiments.setup import build
from tfc_jax.inference.fixed import FixedLabels
from tfc_jax.main import main
from tfc_jax.reports.f1 import f1_results
from tfc_jax.tasks.domains import DomainTask

INVENTORY = Inventory(["a", "b", "c"], ["at", "by"], ["his", "with"])
PAIR = Example("the of in was", (4, 6), (10, 13), "a", "His", "with", "BY")


@pytest.fixture(scope="module")
def crossre():
    return tiny.data_folder("crossre")


def bundle_with(encoder_folder, **head):
    config = tiny.domain_config(str(encoder_folder))
    config.model.head.update(head)
    return build(config, inventory=INVENTORY), config


def tokenizer_of(bundle):
    return PassageTokenizer(bundle.tokenize.tokenizer, bundle.config, bundle.inventory)


def random_pairs(count, seed=0):
    """Texts of any length, with entities that nest, touch or repeat, and any domain and types."""
    rng, pairs = np.random.default_rng(seed), []
    while len(pairs) < count:
        words = rng.choice(["the", "of", "in", "@", "is.", "zz"], rng.integers(2, 40)).tolist()
        domain = rng.choice(["at", "by", "new", None])
        for _ in range(rng.integers(1, 25)):
            starts = rng.integers(len(words), size=2).tolist()
            head, tail = ((s, min(len(words), s + int(rng.integers(1, 3)))) for s in starts)
            head_type, tail_type = rng.choice(["his", "with", "from", None], 2)
            pair = Example.from_words(words, head, tail, "abc"[rng.integers(3)])
            pairs.append(replace(pair, head_type=head_type, tail_type=tail_type, domain=domain))
    return pairs


@pytest.mark.parametrize(("part", "count"), [("train", 2431), ("dev", 8705), ("test", 10_786)])
def test_official_splits(crossre, part, count):
    pairs = PairSet.load(f"crossre_{part}", all_pairs=False)
    assert len(pairs.examples) == count
    inventory = pairs.inventory("coarse")
    assert inventory.domains == ["ai", "literature", "music", "news", "politics", "science"]
    assert inventory.types == ["event", "location", "misc", "organisation", "person"]
    assert (len(inventory.labels), len(COARSE_TYPES)) == (17, 39)


@pytest.mark.parametrize(
    ("domain", "macro", "micro"),
    [("news", 15.3094, 43.4343), ("politics", 20.8975, 59.1656), ("ai", 30.1649, 45.4148)],
)
def test_the_scorer_gives_the_official_scores(crossre, domain, macro, micro):
    path = crossre / "crossre_data" / f"{domain}-test.json"
    gold = []
    for sentence in map(json.loads, path.read_bytes().splitlines()):
        for head, tail in permutations([entity[:2] for entity in sentence["ner"]], 2):
            if labels := [r[4] for r in sentence["relations"] if r[:4] == head + tail]:
                gold.append(replace(PAIR, label=labels[0], other_labels=tuple(labels[1:])))
    with (crossre / "predictions" / f"{domain}-test-pred.csv").open(encoding="utf-8") as file:
        predicted = [row["labels"].split() for row in csv.DictReader(file)]
    scores = [row.value for row in f1_results("", gold, predicted)[:2]]
    assert scores == [round(macro, 2), round(micro, 2)]


def test_f1_by_hand():
    gold = [("x", "a", ("b",)), ("x", "a", ()), ("x", None, ()), ("y", "c", ())]
    examples = [replace(PAIR, domain=d, label=x, other_labels=more) for d, x, more in gold]
    rows = f1_results("", examples, [["b"], ["a"], ["a"], ["c"]])
    assert {(row.setting, row.metric): row.value for row in rows} == {
        ("x", "macro_f1"): 75.0,
        ("x", "micro_f1"): 66.67,
        ("y", "macro_f1"): 100.0,
        ("y", "micro_f1"): 100.0,
        ("average", "macro_f1"): 87.5,
        ("average", "micro_f1"): 83.33,
        ("average", "f1:a"): 50.0,
        ("average", "f1:b"): 100.0,
        ("average", "f1:c"): 100.0,
    }


def test_over_all_pairs_a_label_outside_the_gold_is_an_error():
    examples, answers = [PAIR, replace(PAIR, label=None)], [["a"], ["z"]]
    assert [f1_results("", examples, answers, strict)[1].value for strict in (False, True)] == [
        100,
        66.67,
    ]


def test_only_crossres_own_types_have_a_coarse_form():
    kinds = ["MusicalArtist", "political_party", "poem", "Gene"]
    assert [type_words(k, "coarse") for k in kinds] == ["person", "organisation", "misc", "gene"]
    assert type_words(kinds[0], "fine") == "musical artist"


def test_a_pair_may_have_several_labels_and_unlisted_pairs_have_none(tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text('text;head;tail;label;Other labels\nA B C;A;B;x;["Y"]\nA B C;A;C;y;')
    assert [e.labels for e in PairSet.load(str(path), False).examples] == [("x", "Y"), ("Y",)]
    pairs = PairSet.load(str(path), True)
    assert len({(e.head, e.tail) for e in pairs.examples}) == len(pairs.examples) == 6
    assert pairs.inventory("none").labels == ["Y", "x", None]


def test_holding_out_keeps_sentences_whole_and_every_label_in_training():
    rare = replace(PAIR, label="rare")
    kept, held = PairSet("", [*random_pairs(300), rare]).hold_out()
    assert rare in kept.examples
    assert not {e.text for e in kept.examples} & {e.text for e in held.examples}
    assert 0.2 <= len(held.examples) / (len(kept.examples) + len(held.examples)) < 0.3


@pytest.mark.parametrize(
    ("head", "tokens", "places"),
    [
        ({}, "by [UNK] the of in was [SEP] @ his @ # with #", [4, 4, 4, 6, 6, 6]),
        ({"one_pass": False}, "by [UNK] the @ his of @ in # with was # [SEP]", range(8, 14)),
        (
            {"one_pass": False, "domain": "none", "types": "none"},
            "the @ of @ in # was # [SEP]",
            range(4, 10),
        ),
        (
            {"one_pass": False, "spelled": False},
            "-14 the -5 of -6 in -11 was -12 [SEP]",
            range(5, 11),
        ),
    ],
)
def test_tokens(encoder_folder, head, tokens, places):
    bundle, _ = bundle_with(encoder_folder, **head)
    [passage] = tokenizer_of(bundle)([PAIR])
    name = bundle.tokenize.tokenizer.id_to_token
    assert " ".join(name(n) if n >= 0 else str(n) for n in passage.tokens[1:, 0]) == tokens
    assert passage.tokens[-6:, 2].tolist() == list(places)


def test_context_reaches_twice_as_far_between_the_entities(encoder_folder):
    bundle, _ = bundle_with(encoder_folder, context=1, domain="none")
    words = "a a the of in is and to was his a"
    pair = Example.from_words(words.split(), (8, 9), (3, 4))
    [passage] = tokenizer_of(bundle)([pair])
    kept = bundle.tokenize.tokenizer.decode(passage.tokens[:-4, 0].tolist())
    assert kept == "the of in is and to was his"
    [passage] = tokenizer_of(bundle)([Example.from_words(words.split(), (10, 11), (3, 4))])
    kept = bundle.tokenize.tokenizer.decode(passage.tokens[:-4, 0].tolist())
    assert kept == "the of in is was his a"


def test_a_users_file_keeps_all_its_context_unless_asked(tmp_path):
    (path := tmp_path / "mine.csv").touch()
    own = {"data.train": str(path)}
    assert load_config("crossre", own).model.head.context == 0
    assert load_config("crossre", own | {"model.head.context": "3"}).model.head.context == 3


def test_a_name_that_reads_as_another_is_left_out(encoder_folder, caplog):
    bundle, _ = bundle_with(encoder_folder)
    tokenize = tokenizer_of(replace(bundle, inventory=INVENTORY._replace(domains=["xx"])))
    known, alike, missing = (tokenize([replace(PAIR, domain=d)])[0] for d in ("xx", "yy", None))
    assert alike.tokens.tolist() == missing.tokens.tolist() != known.tokens.tolist()
    assert "cannot tell 'yy' from 'xx'" in caplog.text


def test_the_papers_six_set_ups_differ_in_two_options_only():
    configs = [load_config(f"crossre:{setup}", {}).to_dict() for setup in SETUPS]
    heads = [config["model"]["head"] for config in configs]
    assert len({(head.pop("domain"), head.pop("types")) for head in heads}) == 6
    assert configs == configs[:1] * 6


@pytest.mark.parametrize(
    "head",
    [{}, {"one_pass": False, "spelled": False, "pooled": False, "domain": "embedding"}],
    ids=["ours", "paper"],
)
def test_an_answer_depends_on_its_pair_alone(encoder_folder, head):
    bundle, _ = bundle_with(encoder_folder, **head)
    randomised(bundle.model)
    fixed, pairs = FixedLabels(bundle), random_pairs(150)
    together = fixed.logits(pairs)
    assert together.std(axis=0).min() > 0.05
    close(np.concatenate([fixed.logits([pair]) for pair in pairs[::5]]), together[::5])
    close(fixed.logits(pairs[::-1])[::-1], together)


@pytest.mark.parametrize("domain", ["embedding", "marker"])
def test_an_unseen_domain_or_type_counts_as_missing_and_is_named(encoder_folder, domain, caplog):
    bundle, _ = bundle_with(encoder_folder, spelled=False, domain=domain)
    fixed = FixedLabels(replace(bundle, model=randomised(bundle.model)))
    for field, known in (("domain", INVENTORY.domains), ("head_type", INVENTORY.types)):
        pairs = [replace(PAIR, **{field: name}) for name in (None, "Unseen", *known)]
        missing, unseen, *others = fixed.logits(pairs)
        close(unseen, missing)
        assert all(np.abs(other - missing).max() > 1e-3 for other in others)
    assert caplog.text.count("'unseen' was not in the training data") == 2


def test_a_pass_takes_each_pair_once_and_its_loss_is_the_balanced_cross_entropy(encoder_folder):
    bundle, config = bundle_with(encoder_folder)
    config.train.hide = 0.0
    pairs = random_pairs(60)
    pairs[0] = replace(pairs[0], label="a", other_labels=("b",))
    task = DomainTask(PairSet("", pairs), tokenizer_of(bundle), INVENTORY, config)
    logits = FixedLabels(replace(bundle, model=randomised(bundle.model))).logits(pairs)
    targets = np.array([[(x in p.labels) / len(p.labels) for x in "abc"] for p in pairs])
    shares = [equations.softmax(row + np.log(1 + targets.sum(axis=0))) for row in logits]
    items = [task.sample(None, task.items_per_pass + n) for n in range(task.items_per_pass)]
    loss = nnx.jit(task.loss)
    losses = [loss(bundle.model, item, jax.random.key(0))["loss"] for item in items]
    close(np.mean(losses), -(targets * np.log(shares)).sum(axis=1).mean())


@pytest.mark.parametrize(("balance", "best_odds"), [(0, 8), (1, 2)])
def test_a_pass_draws_few_of_the_unrelated_pairs(encoder_folder, balance, best_odds):
    inventory = INVENTORY._replace(labels=["a", None])
    config = tiny.domain_config(str(encoder_folder))
    config.train.update(hide=0.0, balance=float(balance))
    bundle = build(config, inventory=inventory)
    pairs = [replace(p, label=None if n % 9 else "a") for n, p in enumerate(random_pairs(90)[:90])]
    task = DomainTask(PairSet("", pairs), tokenizer_of(bundle), inventory, config)
    size = task.items_per_pass
    passes = [[task.sample(None, n + done * size) for n in range(size)] for done in range(2)]
    for items in passes:
        assert sum(item.targets.sum(axis=(0, 1)) for item in items).tolist() == [10, 20]
    assert len({str(sorted(np.concatenate([i.rows.ids for i in p]).flat)) for p in passes}) == 2

    def loss(odds):
        def model(rows):
            return np.log([1, odds])

        return sum(task.loss(model, item, None)["loss"] for item in passes[0])

    assert min(range(1, 10), key=loss) == best_odds


def test_a_run_is_scored_again_by_eval(domain_run, capsys):
    rows = json.loads((domain_run / "results.json").read_text())
    assert [(r["setting"], r["metric"]) for r in rows[:2]] == [
        ("average", "macro_f1"),
        ("average", "micro_f1"),
    ]
    for options in ([f"--workdir={domain_run}"], [f"--model={domain_run}", "--data=demo_train"]):
        main(["eval", *options])
        assert f"{rows[1]['value']:.2f} ± {rows[1]['ci95']:.2f}" in capsys.readouterr().out


def test_fixed_labels_refuse_examples_and_extraction(domain_run, tmp_path):
    classifier = RelationClassifier.load(domain_run)
    assert len(classifier.classes_) == 20
    close(classifier.predict_proba([PAIR]).sum(), 1)
    with pytest.raises(UserError, match="fixed labels"):
        classifier.fit([PAIR])
    with pytest.raises(UserError, match=r"--config\.model\.no_relation=True"):
        classifier.extract("the of", ["the", "of"])
    with pytest.raises(UserError, match="context that it was trained with"):
        RelationClassifier.load(domain_run, context=5)
    classifier.save(tmp_path)
    close(RelationClassifier.load(tmp_path).predict_proba([PAIR]), classifier.predict_proba([PAIR]))


def test_a_users_file_trains_a_model_that_extracts(tmp_path, capsys):
    """The label depends on the domain alone, so the model has to use it."""
    people, places = ["Ada", "Jon", "Mira", "Tom", "Lena", "Raj"], ["Lyon", "Oslo", "Kyiv", "Rome"]
    lines = ["My labels", "Text;Head;Tail;Label;Domain"] + [
        f"{person} went to {place} on Monday.;{person};{place};{label};{domain}"
        for person in people
        for place in places
        for label, domain in (("toured", "Music"), ("visited", "News"))
    ]
    (path := tmp_path / "mine.csv").write_text("\n".join(lines))
    options = [f"--config.data.train={path}", "--config.model.no_relation=true"]
    options += ["--config.train.min_steps=60", "--config.train.pairs=10"]
    main(["--config=crossre:small", *options, f"--workdir={tmp_path / 'run'}"])
    assert "(all pairs)" in capsys.readouterr().out
    classifier = RelationClassifier.load(tmp_path / "run")
    for domain, label in (("music", "toured"), ("news", "visited")):
        found = classifier.extract("Eva went to Bern on Monday.", ["Eva", "Bern"], domain=domain)
        assert [(r.head.text, r.tail.text, r.label) for r in found] == [("Eva", "Bern", label)]
    main(["predict", str(path), f"--model={tmp_path / 'run'}"])
    records = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [r["predicted"] for r in records] == ["toured", "visited"] * 24
    path.write_text("\n".join(lines[:-1]))
    with pytest.raises(SystemExit, match=r"mine\.csv has changed since"):
        main(["eval", f"--workdir={tmp_path / 'run'}"])
