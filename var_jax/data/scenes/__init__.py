"""Drawn scenes with exact boxes, and the small model that learns them."""
