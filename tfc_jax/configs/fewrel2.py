"""FewRel 2.0: train on Wikipedia, validate on SemEval, and report on PubMed too.

    tfc --config=fewrel2

It has the model, the variants and the training time of `fewrel`.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel


def get_config(variant: str = "combine") -> ConfigDict:
    config = fewrel.get_config(variant)
    config.data.validation = "val_semeval"
    config.data.test = "val_pubmed"
    return config
