"""The stages of training, written against the executor and run-log interfaces."""
