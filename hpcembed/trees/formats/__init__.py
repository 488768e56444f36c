"""Export of tree models to other tools' formats."""
