"""From a simplified tape to a program in the loop IR. `lower` is the entry point."""
