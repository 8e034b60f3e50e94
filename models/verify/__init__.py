"""Measures the evidence on two scans."""
