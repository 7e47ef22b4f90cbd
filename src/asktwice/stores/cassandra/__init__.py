"""Cassandra 5, with its storage-attached indexes."""
