"""Fits templates and weights, and scores them."""
