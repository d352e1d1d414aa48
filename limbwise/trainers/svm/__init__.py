"""The SVM solvers, and the training of the tree model."""
