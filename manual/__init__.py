"""Makes the parts of `docs/` that come from the code: the reference, and the pictures."""
