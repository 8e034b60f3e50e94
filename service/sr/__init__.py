"""Step 5. Cases become Structured Reports in a PACS."""
