"""A module's Jacobian as an operator: `J v`, `J^T a` and `J J2^T`."""
