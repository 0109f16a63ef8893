"""The fast copy of a network, which is checked against the original."""
