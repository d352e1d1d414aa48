"""The checks of `limbwise doctor`."""
