"""The interface of tables and sources, and each database and binary format behind it."""
