"""What a run trains on, and how its model is validated, finished and scored."""
