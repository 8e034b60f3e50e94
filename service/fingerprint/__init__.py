"""Step 2. Sources become scans, and scans get fingerprints."""
