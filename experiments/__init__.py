"""One thin absl app a command."""
