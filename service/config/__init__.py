"""Settings, and what is made from them."""
