"""Message passing and backtracking, for CPUs and GPUs."""
