"""What runs in a worker process, and how it gets there."""
