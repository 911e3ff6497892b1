"""Readies a few-shot model of any kind for inference."""

from tfc_jax import devices
from tfc_jax.bundle import Bundle
from tfc_jax.errors import UserError
from tfc_jax.inference.marker_matcher import MarkerMatcher
from tfc_jax.inference.scores import Matcher
from tfc_jax.inference.tfc_matcher import TfcMatcher
from tfc_jax.inference.vector_matcher import VectorMatcher
from tfc_jax.models.domains import DomainModel
from tfc_jax.models.linear import folded
from tfc_jax.models.markers import MarkerModel
from tfc_jax.models.tfc import Tfc

FIXED_LABELS = "this multi-domain model has fixed labels, so it takes no examples or descriptions"


def make_matcher(bundle: Bundle) -> Matcher:
    if isinstance(bundle.model, DomainModel):
        raise UserError(FIXED_LABELS)
    model = devices.replicate(folded(bundle.model))
    if isinstance(model, MarkerModel):
        return MarkerMatcher(model, bundle.config.head, bundle.fitted)
    return (TfcMatcher if isinstance(model, Tfc) else VectorMatcher)(model)
