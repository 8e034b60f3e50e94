"""The indexes that propose candidates."""
