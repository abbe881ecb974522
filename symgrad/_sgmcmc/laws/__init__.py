"""What a kernel does on a model, worked out without sampling."""
