"""Tables from files, arrays and data frames."""
