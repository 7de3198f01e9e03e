"""How each family of primitives passes errors on, and what it adds to them."""
