"""CSV and HTML files, and exchange between sites."""
