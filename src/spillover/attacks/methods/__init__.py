"""Published attacks that join several parts, each with the parts that only it needs."""
