"""Recall and drift from SQL alone: plain SQL and PL/pgSQL in schema recall_guard."""
