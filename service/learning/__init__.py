"""Evaluating and training on a site's own scans."""
