"""From a tape to a program of loops. Knows no device."""
