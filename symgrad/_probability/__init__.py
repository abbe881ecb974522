"""Random variables: their families, the program that orders them, and the elimination of them."""
