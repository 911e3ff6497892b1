"""Readies a model of either kind for inference."""

from tfc_jax import devices
from tfc_jax.bundle import Bundle
from tfc_jax.inference.marker_matcher import MarkerMatcher
from tfc_jax.inference.tfc_matcher import TfcMatcher
from tfc_jax.models.linear import folded
from tfc_jax.models.tfc import Tfc


def make_matcher(bundle: Bundle) -> MarkerMatcher | TfcMatcher:
    model = devices.replicate(folded(bundle.model))
    if isinstance(model, Tfc):
        return TfcMatcher(model)
    return MarkerMatcher(model, bundle.config.head, bundle.fitted)
