"""Image encoders, and the head that makes a classifier of one."""
