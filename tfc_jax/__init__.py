"""Relation classification with few labels, in JAX and Flax."""

from typing import TYPE_CHECKING, Any

from tfc_jax.errors import UserError

if TYPE_CHECKING:
    from tfc_jax.classifier import RelationClassifier
    from tfc_jax.data.pairs import Entity, Relation

__all__ = ["Entity", "Relation", "RelationClassifier", "UserError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `tfc --help` need not wait for JAX.
    if name not in __all__:
        raise AttributeError(f"module 'tfc_jax' has no attribute {name!r}")
    from tfc_jax import classifier

    return getattr(classifier, name)
