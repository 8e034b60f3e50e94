"""The HTTP face: review pages, the JSON API, STOW-RS, health and metrics."""
