"""Section 3.2: from raw sources to the RL set and the cold-start set."""
