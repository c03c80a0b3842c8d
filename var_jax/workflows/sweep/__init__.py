"""Sweeps: the runs of a config, the jobs that they share, where those run, and their table."""
