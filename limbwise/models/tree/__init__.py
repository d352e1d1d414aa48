"""The tree-structured model of parts, which both methods use."""
