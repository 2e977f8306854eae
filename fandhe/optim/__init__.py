"""Optimisers as pure functions over pytrees."""
