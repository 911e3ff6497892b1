"""Multi-domain relation classification on CrossRE 2.0, or on your own labelled file.

    tfc --config=crossre                # our recipe; `small` is the same on MiniLM
    tfc --config=crossre:one_pass       # all of a sentence's pairs at once, but less accurate
    tfc --config=crossre:baseline       # the paper's set-ups are in SETUPS
    tfc --config=crossre --config.data.train=mine.csv

docs/multi-domain.md explains each field, and docs/results.md gives the times and the scores.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel

SETUPS = {  # how the domain is encoded, and which entity types are
    "baseline": ("none", "none"),
    "dataset_embeddings": ("embedding", "none"),
    "domain_markers": ("marker", "none"),
    "fine_types": ("none", "fine"),
    "coarse_types": ("none", "coarse"),
    "domain_markers_coarse_types": ("marker", "coarse"),
}


def get_config(variant: str = "base") -> ConfigDict:
    config = fewrel.get_config()
    del config.episode, config.calibration, config.evaluation
    del config.data.transfer, config.data.descriptions
    del config.train.marker_weight, config.train.head_delay
    config.data.update(train="crossre_train", validation="crossre_dev", test="crossre_test")
    config.model.update(kind="domains", frozen_layers=0, no_relation=False)
    config.model.head = ConfigDict(
        {"domain": "marker", "types": "fine", "spelled": True, "pooled": True}
    )
    config.model.head.update(one_pass=False, context=3)
    config.train.update(pairs=16, all_labels=True, balance=1.0, hide=0.1)
    config.train.update(steps=100_000, max_passes=2, save_every=100, validate_every=1000)
    config.train.update(min_steps=100, embedder_rate=7e-4, head_rate=1e-3)
    config.validation = ConfigDict({"metric": "macro_f1", "pairs": 500})
    if variant == "base":
        config.init_from = "base"
        config.model.skip_top = 3
    elif variant == "one_pass":
        config.init_from = "base"
        config.model.head.update(one_pass=True, context=0)
        config.train.update(pairs=20, max_passes=5)
    elif variant == "small":
        config.init_from = "small"
        config.model.skip_top = 0
    elif variant in SETUPS:
        _as_in_the_paper(config, *SETUPS[variant])
    else:
        raise ValueError(f"the variant must be one of base, one_pass, small, {', '.join(SETUPS)}")
    return config


def _as_in_the_paper(config: ConfigDict, domain: str, types: str) -> None:
    config.model.update(encoder="google-bert/bert-base-cased", lora_rank=0, skip_top=0)
    config.model.max_length = 192
    config.model.head.update(domain=domain, types=types, spelled=False, pooled=False, context=0)
    config.train.update(pairs=32, all_labels=False, balance=0.0, hide=0.0)
    config.train.update(embedder_rate=2e-5, head_rate=2e-5, warmup=0.0, final_rate=1.0)
    # A pass over CrossRE is about 76 steps. The gradient is as good as unclipped.
    config.train.update(max_passes=50, validate_every=76, save_every=76, patience=3, clip_norm=1e6)
    config.validation.update(metric="loss", pairs=10_000)
