"""Networks and classifiers, whatever they came from."""
