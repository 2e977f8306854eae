"""The layers, one module for each family. Options, their order and their defaults follow `torch.nn`."""
