"""Digits by quadrature and summation. It knows no closed form, so it can check them."""
