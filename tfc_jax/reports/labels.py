"""How well predicted labels match the true ones: overall, per relation, and what is confused."""

from collections import Counter
from collections.abc import Sequence

from tfc_jax.data.example import Label
from tfc_jax.data.records import NO_RELATION
from tfc_jax.reports.results import columns

Labels = Sequence[Label | None]

CONFUSIONS = 10


def label_report(truth: Labels, predicted: Labels, forced: Labels) -> str:
    """`forced` are the answers when abstaining is not allowed."""
    pairs = Counter(zip(truth, predicted, strict=True))
    actual, given = Counter(truth), Counter(predicted)
    related = [(a, b) for a, b in zip(truth, forced, strict=True) if a is not None]
    summary = [
        ("accuracy", _share(sum(pairs[label, label] for label in actual), len(truth))),
        ("accuracy without abstaining", _share(sum(a == b for a, b in related), len(related))),
    ]
    relations = [("relation", "precision", "recall", "f1", "count")]
    for label in sorted(actual | given, key=lambda label: (label is None, str(label))):
        hits = pairs[label, label]
        totals = given[label], actual[label], (given[label] + actual[label]) / 2
        figures = [f"{100 * hits / total:.1f}" if total else "-" for total in totals]
        relations.append((_name(label), figures[0], figures[1], figures[2], str(actual[label])))
    confused = [(_name(a), _name(b), str(n)) for (a, b), n in pairs.most_common() if a != b]
    tables: list[Sequence[Sequence[str]]] = [summary, relations]
    if confused:
        tables.append([("relation", "mistaken for", "times"), *confused[:CONFUSIONS]])
    return "\n\n".join(map(columns, tables))


def _share(hits: int, count: int) -> str:
    """With Wilson's interval, which holds for a handful of examples too."""
    if not count:
        return "-"
    z = 1.96
    centre = (hits + z * z / 2) / (count + z * z)
    half = z * (hits * (count - hits) / count + z * z / 4) ** 0.5 / (count + z * z)
    interval = f"{100 * abs(centre - half):.1f} to {100 * (centre + half):.1f}"
    return f"{100 * hits / count:.1f} ({hits} of {count}; 95% interval {interval})"


def _name(label: Label | None) -> str:
    return NO_RELATION if label is None else str(label)
