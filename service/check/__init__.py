"""Step 3. Scans are searched for and verified, which gives pairs."""
