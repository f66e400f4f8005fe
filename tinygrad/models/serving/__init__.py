"""A server with the API of OpenAI: `python -m tinygrad serve`."""
