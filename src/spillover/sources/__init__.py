"""The model interface, its kinds, and the checks on a model. Nothing above asks for a kind."""
