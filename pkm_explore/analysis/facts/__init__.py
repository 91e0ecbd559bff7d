"""Facts: whether a model gives an answer, and which slots the answer comes from."""
