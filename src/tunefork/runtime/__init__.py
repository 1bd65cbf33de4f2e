"""Devices, atomic writes, progress and errors."""
