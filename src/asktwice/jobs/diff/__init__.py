"""Hold one target to another, or to its own text."""
