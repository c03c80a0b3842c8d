"""Records, images, prompts, readers and the built-in scenes."""
