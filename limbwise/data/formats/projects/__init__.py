"""The projects of labelling tools, whose poses need not have boxes."""
