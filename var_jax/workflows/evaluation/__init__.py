"""Evaluation: what is asked, who answers, and the files that a run leaves."""
