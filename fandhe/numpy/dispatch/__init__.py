"""How operators, methods and NumPy's own functions on an `Array` reach `fandhe.numpy`."""
