"""Classes from packages other than nn and nngraph, a file or a package for each origin."""
