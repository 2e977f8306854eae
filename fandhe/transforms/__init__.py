"""The transforms. Each has a trace that works on flat values, and a public face that works on pytrees."""
