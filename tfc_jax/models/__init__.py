"""Pure Flax NNX modules: no I/O and no config objects."""
