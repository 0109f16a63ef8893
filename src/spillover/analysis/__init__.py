"""Numbers from stored answers, with no torch and no prose."""
