"""Recall, its interval and its verdict. Pure functions: no I/O, and no engine."""
