"""Indexes saved as a file: FAISS and hnswlib."""
