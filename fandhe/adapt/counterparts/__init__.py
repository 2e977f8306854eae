"""What adapted code calls in place of the functions that would drop a derivative."""
