"""`tfc plot`: the papers' figures, learning curves and confusions, for one or several runs."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from tfc_jax.bundle import Bundle
from tfc_jax.commands.evaluate import restore
from tfc_jax.data.episodes import Draw, Setting
from tfc_jax.data.pairset import domain_of
from tfc_jax.data.sources import load_descriptions
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.trials import draw_trials
from tfc_jax.experiments.domains import load_sets
from tfc_jax.experiments.fewshot import load_corpora
from tfc_jax.experiments.setup import build
from tfc_jax.inference.fixed import FixedLabels
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.reports import plots
from tfc_jax.reports.plots import Answers, Points
from tfc_jax.training.scalars import read_scalars
from tfc_jax.workdir import Workdir

WAYS, SENTENCES = 5, 50  # as in the TFC paper's Figure 3
QUERIES = 2000
PAIRS = 1500
COMMON_LABELS = 8

FIGURES = {
    "tsne": "t-SNE of the query features in a one-shot episode",
    "domains": "PCA of the untrained encoder's pairs, by domain",
    "relations": "PCA of the trained model's pairs, by relation and domain",
    "confusion": "Confusions on the validation data, in per cent of each row",
}

Panels = Iterator[tuple[str, Points | Answers]]


def plot(workdirs: Sequence[Path], output: Path | None) -> list[Path]:
    paths = list(dict.fromkeys(path.resolve() for path in workdirs))
    parent = os.path.commonpath([path.parent for path in paths])
    runs = {str(path.relative_to(parent)): Workdir(path) for path in paths}
    for workdir in runs.values():
        workdir.record()  # Refuse a wrong folder before the slow work.
    (folder := output or workdirs[0] / "plots").mkdir(parents=True, exist_ok=True)

    figures: dict[str, dict] = {}
    for name, workdir in runs.items():
        bundle, config = restore(workdir)
        for figure, panel in (_domain_panels if bundle.inventory else _episode_panels)(
            bundle, config
        ):
            figures.setdefault(figure, {})[name] = panel
    written = [folder / f"{figure}.png" for figure in (*figures, "curves")]
    for path, (figure, panels) in zip(written, figures.items(), strict=False):
        paint = plots.confusion if figure == "confusion" else plots.scatter
        plots.draw(path, FIGURES[figure], panels, paint)  # type: ignore[arg-type]
    plots.draw_curves(written[-1], {name: read_scalars(run.scalars) for name, run in runs.items()})
    return written


def _episode_panels(bundle: Bundle, config: ConfigDict) -> Panels:
    corpus = load_corpora(bundle, config, training=False)["validation"].subset(1 + SENTENCES)
    about = {**corpus.descriptions, **load_descriptions(config.data.validation or "")}
    names = [about[x].name or x if x else "" for x in corpus.labels]
    matcher = make_matcher(bundle)
    encoded = EncodedCorpus(corpus, matcher, bundle.tokenize)
    ways = bundle.config.head.get("ways") or min(WAYS, corpus.relations_with(2))
    sampler = corpus.sampler(Setting(ways, 1, 1))

    rng = np.random.default_rng(0)
    members = [sampler.classes[c] for c in rng.choice(len(sampler.classes), ways, replace=False)]
    query = np.concatenate([numbers[1:] for numbers in members[:WAYS]])
    draw = Draw(np.array([numbers[:1] for numbers in members]), query, np.zeros_like(query))
    features = matcher.query_features(encoded.encoded, draw)
    tsne = TSNE(perplexity=min(30, len(query) / 3), random_state=0)
    yield "tsne", Points(tsne.fit_transform(features), [names[n] for n in query])

    trials = draw_trials(corpus, sampler, QUERIES)
    best = encoded.score(trials, "").logits.argmax(axis=1).reshape(len(trials), -1)
    truth = [names[n] for trial in trials for n in trial.draw.query]
    chosen = (trial.draw.support[row, 0] for trial, row in zip(trials, best, strict=True))
    yield "confusion", Answers(truth, [names[n] for row in chosen for n in row])


def _domain_panels(bundle: Bundle, config: ConfigDict) -> Panels:
    validation = load_sets(bundle, config, training=False)["validation"]
    related = replace(validation, examples=[e for e in validation.examples if e.labels])
    pairs = related.subset(PAIRS).examples
    labels = np.array([str(pair.label) for pair in pairs])
    domains = np.array([domain_of(pair) or "no domain" for pair in pairs])

    # CrossRE's news is so far from the rest that it would squeeze them together.
    shown = np.flatnonzero((domains != "news") | (config.data.validation != "crossre_dev"))
    config.init_from = None
    untrained = FixedLabels(
        build(config, getattr(bundle.encoder, "revision", None), bundle.inventory)
    )
    bare = [replace(pairs[n], domain=None, head_type=None, tail_type=None) for n in shown.tolist()]
    yield "domains", Points(_principal(untrained.vectors(bare)), domains[shown].tolist())

    trained = FixedLabels(bundle)
    vectors = trained.vectors(pairs)
    common = np.isin(labels, [x for x, _ in Counter(labels).most_common(COMMON_LABELS)])
    places = _principal(vectors[common])
    yield "relations", Points(places, labels[common].tolist(), domains[common].tolist())
    best = trained.classify(vectors)[:, : len(trained.relations)].argmax(axis=1)
    yield "confusion", Answers(labels.tolist(), [str(trained.labels[n]) for n in best])


def _principal(vectors: np.ndarray) -> np.ndarray:
    if len(vectors) < 2:
        return np.zeros((len(vectors), 2))
    return PCA(2, random_state=0).fit_transform(vectors)
