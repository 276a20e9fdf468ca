"""Running work in chunks, on cores, devices, processes and streams."""
