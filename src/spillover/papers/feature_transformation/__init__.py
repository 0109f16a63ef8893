"""The sweep of a surrogate's accuracy under feature transformation."""
