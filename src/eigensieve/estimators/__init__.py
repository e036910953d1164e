"""The scikit-learn estimators, their default network and their file."""
