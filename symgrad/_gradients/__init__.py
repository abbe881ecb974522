"""Problems, their estimators, and the quantities that can be asked of them."""
