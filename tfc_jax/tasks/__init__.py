"""What is trained: batches and a loss."""
