"""What one user may see, for pages and reports."""
