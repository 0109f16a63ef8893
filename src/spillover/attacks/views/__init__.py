"""Input transformations, each a batched tensor operation with its own draws for every row."""
