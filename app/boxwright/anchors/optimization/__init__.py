"""Finding anchors: k-means, the free search and the grid search."""
