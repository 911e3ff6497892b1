"""What is trained: batches, a loss and an evaluation."""
