"""Writing labelled data sets in the formats of other tools."""
