"""Turns expressions into digits. It knows no closed form, so it can check them."""
