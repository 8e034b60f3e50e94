"""Step 1. Studies arrive by C-STORE, STOW-RS, sweeps and folders, and become sources."""
