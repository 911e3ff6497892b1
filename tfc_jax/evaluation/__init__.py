"""Scoring a model on labelled data, and calibrating it there."""
