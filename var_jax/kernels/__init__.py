"""Attention and log-probs: a plain version beside each fast one."""
