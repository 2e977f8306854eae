"""Selecting, sorting, searching and assigning elements by position."""
