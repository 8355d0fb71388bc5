"""The config schema and its loader. Imports no JAX."""
