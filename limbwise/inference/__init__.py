"""The one inference path: source, model, tracker, writers."""
