"""Statistics, numerical methods and tensor products, composed of the simpler functions."""
