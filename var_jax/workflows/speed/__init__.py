"""`var-jax speed`: times the code that `train`, `evaluate` and `ask` run, on random weights, beside its floors."""
