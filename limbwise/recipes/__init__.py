"""Recipes: the YAML files beside this one, and how they are read and validated."""
