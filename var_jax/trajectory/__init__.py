"""The token tree, the grammar, the reply and its parser."""
