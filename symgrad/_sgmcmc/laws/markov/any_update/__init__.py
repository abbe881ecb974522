"""The law of any update that carries one or two variables, for one parameter. SGLD's form has quicker methods."""
