"""One test on several views: embeddings of the same items, side by side in the columns."""
