"""The private Ray cluster that a command starts when it is given no other."""
