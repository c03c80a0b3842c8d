"""The grammar-masked tree search: its kernel, cache, validators and driver."""
