"""Step 4. Pairs become cases, which reviewers decide, and which give groups."""
