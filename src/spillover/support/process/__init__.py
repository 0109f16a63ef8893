"""Threads, generators and compiled code, in a process that is the caller's."""
