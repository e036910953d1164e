"""The scikit-learn estimators. They import torch only to fit, update or suggest."""
