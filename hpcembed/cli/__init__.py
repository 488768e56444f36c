"""The command-line interface, which parses arguments, calls the Python API and prints results."""
