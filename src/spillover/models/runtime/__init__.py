"""Devices, precision, memory and the splitting of batches."""
