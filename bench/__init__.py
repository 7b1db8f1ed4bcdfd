"""Threadkeep's benchmark. README.md says what each figure measures."""
