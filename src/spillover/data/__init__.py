"""Labelled images, read lazily from folders, label tables, parquet shards and arrays."""
