"""Fixed word vectors in the place of BERT."""

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from tfc_jax.data.packing import Rows
from tfc_jax.data.tokens import NUM_ROLES
from tfc_jax.models.bert import States
from tfc_jax.models.linear import Frozen, zeros


class Table(Frozen):
    """Frozen, but saved with the model: it came from a file that others may not have."""


class Glove(nnx.Module):
    """Each word's vector, plus a learned one for its role."""

    def __init__(self, vectors: Float[np.ndarray, "words features"]) -> None:
        self.features = vectors.shape[1]
        self.table = Table(jax.device_put(vectors.astype(np.float32)))
        self.roles = zeros(NUM_ROLES, self.features)

    @jax.jit
    def __call__(self, rows: Rows) -> States:
        return self.table[...][rows.ids] + self.roles[...][rows.roles]
