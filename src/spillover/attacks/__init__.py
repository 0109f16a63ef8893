"""One attack loop, the kinds of part that it runs, and the named recipes."""
