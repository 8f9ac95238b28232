"""The CPU's kernels. Each file holds a family, with the functions that cut its work into tasks."""
