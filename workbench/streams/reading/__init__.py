"""Turning bytes into typed rows, whatever they come from."""
