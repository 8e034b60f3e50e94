"""The database: its tables, migrations and connection."""
