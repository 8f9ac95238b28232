"""The modules of torch/nn, a package for each group and a file for each family."""
