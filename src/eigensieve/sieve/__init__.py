"""The estimators' fit, on encoded rows: the default network, its modes, and the trusted rows' update."""
