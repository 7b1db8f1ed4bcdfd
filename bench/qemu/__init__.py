"""Debian's own kernel in QEMU: the sandbox's tests on it, and cuts of its power."""
