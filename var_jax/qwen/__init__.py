"""Qwen2.5-VL in Flax NNX, with its tokenizer and its Hugging Face checkpoints."""
