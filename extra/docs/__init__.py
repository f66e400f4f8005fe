"""Builds the API reference: `public` lists the names, and `hooks` hands them to MkDocs."""
