"""LlamaIndex's vector stores, as targets of the probe."""
