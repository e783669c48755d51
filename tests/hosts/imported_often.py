"""A module for locking.py, with a loop at which its import can be interrupted."""

for _ in range(20):
    pass
DONE = True
