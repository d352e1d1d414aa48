"""The public functions. Import them from `limbwise`."""
