"""What is computed once for each scan."""
