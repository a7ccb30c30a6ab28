"""The Python interface: signatures and wiring, and no logic of its own."""
