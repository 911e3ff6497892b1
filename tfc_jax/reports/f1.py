"""Macro-F1 and micro-F1 by domain, as CrossRE's scorer computes them."""

from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float

from tfc_jax.data.example import Example
from tfc_jax.data.pairset import domain_of
from tfc_jax.reports.results import Result, per_cent

RESAMPLES = 200

Counts = Float[np.ndarray, "*samples 3 labels"]  # hits, predictions and gold labels


def f1_results(
    split: str,
    examples: Sequence[Example],
    predicted: Sequence[Collection[str]],
    strict: bool = False,
) -> list[Result]:
    """A pair may have any number of labels. The intervals are a bootstrap over sentences.

    In each domain, only the labels that occur in its gold count. If `strict`, micro-F1 counts
    the others too, as errors.
    """
    right = sorted({label for example in examples for label in example.labels})
    labels = sorted(set(right).union(*predicted))
    by_domain: dict[str, dict[str, Counts]] = {}
    for example, given in zip(examples, predicted, strict=True):
        answer, gold = (np.array([x in side for x in labels]) for side in (given, example.labels))
        sentences = by_domain.setdefault(domain_of(example) or "no domain", {})
        sentences[example.text] = sentences.get(example.text, 0) + np.array(
            [answer & gold, answer, gold], float
        )

    rng = np.random.default_rng(0)
    scores: dict[str, dict[str, tuple[Float[np.ndarray, " samples"], int]]] = {}
    for domain, sentences in sorted(by_domain.items()):
        counts, size = np.array(list(sentences.values())), len(sentences)
        resamples = rng.multinomial(size, np.full(size, 1 / size), RESAMPLES)
        samples = np.tensordot(np.vstack([np.ones(size), resamples]), counts, 1)
        if (in_gold := np.flatnonzero(gold := samples[0, 2])).size:
            each = _f1(samples[..., in_gold])
            occurs = samples[:, 2, in_gold] > 0
            counted = samples if strict else samples[..., in_gold]
            scores[domain] = {
                "macro_f1": (each.sum(axis=1) / np.maximum(occurs.sum(axis=1), 1), gold.sum()),
                "micro_f1": (_f1(counted.sum(-1, keepdims=True))[:, 0], gold.sum()),
            } | {f"f1:{labels[n]}": (f1, gold[n]) for n, f1 in zip(in_gold, each.T, strict=True)}

    def row(setting: str, metric: str, domains: Collection[str]) -> Result:
        values, counts = zip(*(scores[d][metric] for d in domains if metric in scores[d]))  # noqa: B905
        value, *resampled = np.mean(values, axis=0)
        return per_cent(split, setting, metric, value, 1.96 * np.std(resampled), sum(counts))

    overall = ["macro_f1", "micro_f1"] * bool(right)
    named = [] if list(scores) == ["no domain"] else scores
    return [row(domain, metric, [domain]) for domain in named for metric in overall] + [
        row("average", metric, scores) for metric in [*overall, *(f"f1:{x}" for x in right)]
    ]


def _f1(counts: Counts) -> Float[np.ndarray, "*samples labels"]:
    hits, given, gold = np.moveaxis(counts, -2, 0)
    return 2 * hits / np.maximum(given + gold, 1)
