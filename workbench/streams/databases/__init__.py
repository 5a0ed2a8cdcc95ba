"""The boxes that read and write tables of PostgreSQL and SQLite."""
