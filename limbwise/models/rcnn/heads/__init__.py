"""Each head owns its config, layers, loss and decoding."""
