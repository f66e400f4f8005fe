"""Conversations with a language model, in a program or at a terminal."""
