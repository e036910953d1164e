"""The scikit-learn estimators: encoding, default network, fit and model file."""
