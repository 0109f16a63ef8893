"""A file for each kind of model. `catalogue.py` lists them."""
