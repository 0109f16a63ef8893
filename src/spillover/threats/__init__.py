"""What an attacker may change. Importing it needs neither torch nor NumPy."""
