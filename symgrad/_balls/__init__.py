"""Ball arithmetic in Arb: precision, signs, compiled expressions, roots and matrices."""
