"""Images and labels, read lazily from folders, tables, shards, arrays and datasets."""
