"""The density maths: weighted points, a kernel and a bandwidth."""
