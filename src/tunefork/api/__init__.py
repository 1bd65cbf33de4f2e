"""One function a command. These modules import nothing heavy until they are called, which keeps `--help` quick."""
