"""Relation classification with few labels, in JAX and Flax."""
