"""A trained model at work: encoding, scoring classes, and calibrated probabilities."""
