"""The queries that steps share, and the one owner of each change of state."""
