"""Creating and reshaping arrays, and their dtypes."""
