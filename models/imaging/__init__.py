"""Filters, resampling and registration."""
