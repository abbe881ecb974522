"""From a question and parameter values to digits. `at_point` has the whole path, and `sweep` takes a grid."""
