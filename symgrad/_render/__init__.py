"""Shows recorded steps as text, Markdown and LaTeX. It computes nothing."""
