"""Frozen backbones behind one interface, and the cache of their embeddings."""
