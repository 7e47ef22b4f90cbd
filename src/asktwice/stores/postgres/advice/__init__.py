"""`advise` on Postgres: a copy of what the searches read, candidates built on it, and the migration to one."""
