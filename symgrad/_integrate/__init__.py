"""One expectation at a time: whether it exists, its closed form, and its digits by quadrature."""
