"""From a prompt to the tokens that continue it: settings, sampling and the KV cache."""
