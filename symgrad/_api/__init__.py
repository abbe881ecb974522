"""The lists of what `symgrad` exports, one for each side."""
