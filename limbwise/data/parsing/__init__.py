"""Parsers for JSON, YAML, XML and MATLAB files, with input limits."""
