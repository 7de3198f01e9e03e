"""Users' kernel files as places."""
