"""Trying a model without training it: its score on some data, and a conversation with it."""
