"""The paper's two lemmas: what they promise, and tests of it."""
