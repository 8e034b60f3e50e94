"""`make demo`, and the made-up scans and local servers that it shares with tests and benchmarks."""
