"""Families of ops that are written with the basic ones, which `Basic` shows to a type checker."""
