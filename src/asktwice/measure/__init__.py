"""Draw queries, ask a store, ask the reference, score, explain."""
